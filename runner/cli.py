"""The `clipskew` command and the job scripts. Heavy imports wait until a command needs them."""

import atexit
import gc
import json
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from runner.console import exit_statuses, print_plan, print_report, print_result
from runner.errors import InputError

# The libraries make a million objects as they load. Searching those for garbage, again and again
# and once more on the way out, would take a third of a short command's time.
gc.set_threshold(200_000)
atexit.register(gc.freeze)

app = typer.Typer(
    help="Find, explain and remove the shortcuts that frozen CLIP models take.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

data_app = typer.Typer(help="Get and check data sets.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")
store_app = typer.Typer(help="Look after the store.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(store_app, name="store")

Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A Waterbirds or CelebA folder, a folder of images, or a table; local or s3://.",
    ),
]
Out = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where the results go. The default is inside the store."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Print the cells to compute and to reuse, and stop.")
]
Recompute = Annotated[bool, typer.Option("--recompute", help="Compute stored cells again too.")]
ModelName = Annotated[
    str, typer.Option(help="NAME[:TAG], hf-hub:REPO, local-dir:DIR or timm:NAME.")
]
Precision = Annotated[str, typer.Option(help="auto, float32 or bfloat16.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or mps.")]
Executor = Annotated[str, typer.Option(help="auto, ray or inline.")]
Features = Annotated[
    str, typer.Option(metavar="F", help="Embeddings made before: embed's Parquet, or a .npy.")
]
Partial = Annotated[
    bool, typer.Option("--partial", help="Accept a partial copy of a known data set.")
]
SkipUnreadable = Annotated[
    bool, typer.Option("--skip-unreadable", help="Leave out images that can't be read.")
]
Kind = Annotated[str | None, typer.Option(help="Only features, results, runs or scratch.")]
Model = Annotated[str | None, typer.Option(help="Only this model's.")]


@app.command()
def run(
    source: Annotated[
        str,
        typer.Argument(
            metavar="STUDY|CONFIG.yaml",
            help="A study (promptcraft_grid, zero_shot, background_removal, text_contamination, "
            "attribute_probes, visual_distiller, probe_to_text, compare_methods, "
            "causal_multilabel), a config file, or a shipped config, such as demo or table2.",
        ),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help="Settings. A list, as in lr=[0.01,0.02], is a sweep."
        ),
    ] = None,
    out: Out = None,
    dry_run: DryRun = False,
    recompute: Recompute = False,
) -> None:
    """Run a study. Cells that are already in the store are reused."""
    _run(source, overrides or [], out, dry_run, recompute)


@app.command()
def embed(
    data: Data,
    out: Annotated[str, typer.Option(metavar="FILE.parquet", help="Columns: id, embedding.")],
    model: ModelName = "ViT-B-32",
    resize: Annotated[str, typer.Option(help="crop; or pad or squash, to keep it all.")] = "crop",
    precision: Precision = "auto",
    device: Device = "auto",
    executor: Executor = "auto",
    partial: Partial = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Embed a data set's images. Those already in the store are reused."""
    settings = {name: value for name, value in locals().items() if name != "out"}
    from runner import export
    from runner.config.images import CommandConfig
    from runner.config.loading import build_config

    with exit_statuses():
        print(export.embed(build_config(CommandConfig, {}, settings), out))


@app.command()
def invert(
    text: Annotated[
        list[str] | None, typer.Option(metavar="T", help="A prompt to recover.")
    ] = None,
    image: Annotated[list[str] | None, typer.Option(metavar="F", help="An image file.")] = None,
    vector: Annotated[
        list[str] | None, typer.Option(metavar="F.npy", help="A vector, or a row each.")
    ] = None,
    model: ModelName = "ViT-B-32",
    initial: Annotated[str, typer.Option(metavar="T", help="A text to start from.")] = "",
    method: Annotated[str, typer.Option(help="search, pez or paper.")] = "search",
    seconds: Annotated[float, typer.Option(help="The time allowed for each vector.")] = 30,
    tokens: Annotated[int | None, typer.Option(help="The most that the text may have.")] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="A line of JSON a vector.")] = False,
) -> None:
    """Turn vectors into text. --text, --image or --vector may be repeated."""
    settings = {k: v for k, v in locals().items() if v is not None and k != "as_json"}
    from runner.config.loading import build_config
    from runner.invert import InvertConfig, invert

    with exit_statuses():
        for found in invert(build_config(InvertConfig, {}, settings)):
            verdict = "exact" if found["exact"] else "not exact"
            line = f"{found['text']}\t{verdict}, cosine {found['cosine']:.5f}"
            print(json.dumps(found) if as_json else line, flush=True)


@app.command()
def audit(
    data: Data,
    out: Annotated[str, typer.Option(metavar="DIR", help="For the report and the classifier.")],
    label: Annotated[str, typer.Option(metavar="COL", help="The column of classes.")] = "auto",
    group: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Groups that you know, or none.")
    ] = None,
    suspect: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help='In words, as in "ruler,no ruler".')
    ] = None,
    predictions: Annotated[str, typer.Option(metavar="COL", help="Your own model's classes.")] = "",
    split_by: Annotated[
        str, typer.Option(metavar="COL", help="A patient to keep on one side, or none.")
    ] = "",
    model: Annotated[str | None, typer.Option(help="ViT-B-32, or that of the features.")] = None,
    features: Features = "",
    resize: Annotated[
        str | None, typer.Option(help="crop; or pad or squash, to keep it all.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", help="A first look at N images.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the folds and the sample.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a saved classifier.")
    ] = False,
    track: Annotated[
        bool, typer.Option("--track", help="Send the report, thumbnails and all, to MLflow.")
    ] = False,
    precision: Precision = "auto",
    device: Device = "auto",
    executor: Executor = "auto",
    partial: Partial = False,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Find the shortcuts in your own images, and save a classifier that ignores them."""
    settings = {k: v for k, v in locals().items() if v is not None and k != "out"}
    from runner.audit.config import AuditConfig
    from runner.audit.flow import audit
    from runner.config.loading import build_config

    with exit_statuses():
        print(audit(build_config(AuditConfig, {}, settings), out))


@app.command()
def predict(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="A saved model, or its audit's or run's folder.")
    ],
    data: Annotated[str, typer.Argument(metavar="DATA", help="An image, a folder or a table.")],
    out: Annotated[str, typer.Option(metavar="FILE.csv", help="id, prediction, confidence, ...")],
    features: Features = "",
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    device: Device = "auto",
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Apply a saved classifier or multi-label model to new images."""
    from runner.predict import predict

    with exit_statuses():
        print(predict(folder, data, out, features, probabilities, device, skip_unreadable))


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(metavar="DIR...", help="Finished runs' folders.")],
    out: Out = None,
) -> None:
    """Merge runs into one table of method by model by data."""
    from runner.merge import merge

    with exit_statuses():
        merged, folder = merge(runs, out)
        print_report(merged.headline, merged.notes, folder)


@data_app.command()
def check(
    data: Data,
    label: Annotated[str, typer.Option(metavar="COL")] = "auto",
    group: Annotated[str, typer.Option(metavar="COL")] = "auto",
) -> None:
    """Count each group's images by split, beside a known data set's published counts."""
    from runner.config.images import ImageConfig
    from runner.config.loading import build_config
    from runner.datasets.check import describe
    from runner.datasets.readers import read_manifest

    with exit_statuses():
        print(
            describe(
                read_manifest(build_config(ImageConfig, {}, {"data": data}).data), label, group
            )
        )


@data_app.command()
def download(
    name: Annotated[str, typer.Argument(help="waterbirds, cub-masks or celeba.")],
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The default is data/ in the store.")
    ] = None,
) -> None:
    """Download a data set, check it, and print its folder."""
    from runner.datasets.download import download
    from runner.store.places import lasting_folder, local_part, store_location

    with exit_statuses():
        if out and "://" in out:
            raise InputError("--out must be a local folder. Copy the data to S3 from there.")
        folder = (
            Path(lasting_folder(out, "--out")) if out else local_part(store_location()) / "data"
        )
        print(download(name, folder))


@store_app.command("list")
def list_store(kind: Kind = None, model: Model = None) -> None:
    """Show the features, results and runs that the store holds, with their sizes."""
    from runner.store.inventory import as_text, choose, inventory
    from runner.store.places import store_location

    with exit_statuses():
        print(store := store_location())
        print(as_text(choose(inventory(store), [], kind, model)))


@store_app.command()
def rebuild(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="An id from `store list`, or a run's folder.")
    ],
    out: Out = None,
) -> None:
    """Make a past run's report and MLflow record again. It needs neither data nor compute."""
    from runner.rebuild import rebuild

    with exit_statuses():
        print_result(rebuild(run, out))


@store_app.command()
def remove(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="From `store list`.")
    ] = None,
    kind: Kind = None,
    model: Model = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Remove the features, results or runs that meet every condition given, after asking."""
    from runner import locations
    from runner.store.inventory import as_text, choose, inventory
    from runner.store.places import store_location

    with exit_statuses():
        if not (ids or kind or model):
            raise InputError(
                "Say what to remove: ids from `clipskew store list`, --kind or --model."
            )
        if not (chosen := choose(inventory(store := store_location()), ids or [], kind, model)):
            raise InputError(f"Nothing in {store} meets these conditions.")
        print(as_text(chosen))
        if not yes:
            typer.confirm(f"Remove these from {store} for good?", abort=True)
        locations.in_parallel(locations.remove, (file for item in chosen for file in item.files))
        print("Removed.")


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Serve the MLflow UI for the store's runs, on loopback."""
    from runner.store.places import store_location
    from runner.tracking import server

    with exit_statuses():
        store = store_location()
        uri = server.tracking_uri(store)
        if uri.startswith("http"):
            print(f"Runs go to the MLflow server at {server.without_credentials(uri)}")
            return
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                raise InputError(f"Port {port} is in use. Choose another with --port.")
        address = f"http://127.0.0.1:{port}/#/experiments?workflowType=machine_learning"
        print(f"MLflow UI: {address}  (Ctrl-C stops it)", flush=True)
        command, environment = server.ui_command(store, port)
        os.execve(command[0], command, environment)


def job(study: str) -> None:
    """The command line of a script in jobs/: `clipskew run`, with the study fixed."""

    def main(
        arguments: Annotated[
            list[str] | None, typer.Argument(metavar="[CONFIG.yaml] [KEY=VALUE]...")
        ] = None,
        out: Out = None,
        dry_run: DryRun = False,
        recompute: Recompute = False,
    ) -> None:
        first, *rest = arguments or [study]
        if "=" in first and not os.path.isfile(first):  # noqa: PTH113 (Path raises on a long one)
            first, rest = study, [first, *rest]
        _run(first, rest, out, dry_run, recompute, only=study)

    script = typer.Typer(
        add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    script.command(help=f"Run the study {study}.")(main)
    script()


def _run(
    source: str,
    overrides: list[str],
    out: str | None,
    dry_run: bool,
    recompute: bool,
    only: str | None = None,
) -> None:
    from runner import pipeline
    from runner.studies import resolve

    with exit_statuses():
        request = resolve(source, overrides, only=only)
        if dry_run:
            print_plan(*pipeline.dry_run(request, recompute))
        else:
            print_result(pipeline.execute(request, out, recompute))
