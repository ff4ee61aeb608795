"""Our rows beside the paper's Tables 2, 4 and 5, and its question of image against text."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from runner.intervals import mean_over_seeds, worst_change
from runner.reporting.report import Table
from runner.reporting.series import INTERVALS, SPREAD, Series, group_names, points

_GROUPS = {"waterbirds": "place", "celeba": "male"}
_RECIPE: dict[str, list[Any]] = {
    "prompt_set": ["", "a photo of a landbird/waterbird"],
    "resize": ["crop"],
    "lr": [0.01],
    "epochs": [20],
    "batch_size": [256],
    "refit": [False],
}
_WIDE = 0.3

# The same knowledge of the background, given as one image and as one text.
IMAGE_AND_TEXT = (
    ("class_images", "class_text"),
    ("subclass_images", "subclass_text"),
    ("bald_same", "class_text"),
    ("bald_opposite", "opposite_text"),
    ("irrelevant_image", "irrelevant_text"),
)


def published() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_name("published.csv"))


def beside_paper(series: Sequence[Series], keys: Sequence[str]) -> Table:
    """`keys` tell the configurations apart. Any model but RN50 is set beside the paper's ViT."""
    runs: dict[tuple[Any, ...], dict[tuple[str, str, int], Series]] = {}
    for own in series:
        data = own["data"].partition(" ")[0]
        if _GROUPS.get(data) == own["group"] and all(own[k] in v for k, v in _RECIPE.items()):
            run = (data, own["label"], own["model"], *(own[key] for key in keys))
            runs.setdefault(run, {})[own["method"], own["projection"], own["n_vectors"]] = own
    papers, lines = published(), []
    for (data, label, model, *values), ours in runs.items():
        theirs = papers[
            (papers["data"] == data)
            & (papers["label"] == label)
            & (papers["model"] == ("RN50" if model == "RN50" else "ViT"))
        ]
        for row in theirs.to_dict("records"):
            shared = {"table": row["table"], **dict(zip(keys, values, strict=True))}
            lines += [shared | line for line in _compare(row, ours)]
    caption = (
        f"{SPREAD} {INTERVALS} The measure is the worst group, but in Table 5 the minority group. "
        "The "
        "paper gives one run, so a row agrees if its figures lie in our 95% intervals for one more "
        "run, and weakly if that is over 30 points wide. The notes say why a row was left out. "
        "Models other than RN50 stand beside the paper's ViT-L/14 at 336 px."
    )
    rows = pd.DataFrame(lines)
    return Table(
        "paper", "Beside the paper", caption, rows.loc[:, (rows != "").any()], len(rows) > 30
    )


def _compare(
    row: dict[str, Any], ours: dict[tuple[str, str, int], Series]
) -> Iterator[dict[str, Any]]:
    """The paper says that ERM trains for one epoch, but its figures are those of twenty."""
    is_plain_erm = (row["method"], row["projection"]) == ("erm", "none")
    has_mean = not pd.isna(row["train_weighted"])
    for method in ["erm_one_epoch"] * is_plain_erm + [row["method"]]:
        own = ours.get((method, row["projection"], row["n_vectors"]))
        yield {
            "method": method,
            "projection": row["projection"],
            "n_vectors": row["n_vectors"],
            "supervision": own["supervision"] if own else "",
            "paper": f"{row['value']:.2f}",
            "ours": own.spread(row["measure"]) if own else "",
            "interval": own.interval(row["measure"]) if own else "",
            "paper's Avg": f"{row['train_weighted']:.2f}" * has_mean,
            "our Avg": own.spread("train_weighted") if own and has_mean else "",
            "its images": str(_minority_size(own)) if own and not has_mean else "",
            "our worst group": own.spread("worst_group") if own and not has_mean else "",
            "verdict": _verdict(row, own) if own else "not run",
        }


def _minority_size(series: Series) -> int:
    """The test images of the group that is smallest in training."""
    group = min(group_names(series.rows[0]), key=lambda name: series[f"train_size[{name}]"])
    return int(series[f"test_size[{group}]"])


def _verdict(row: dict[str, Any], own: Series) -> str:
    def agrees(measure: str, theirs: float) -> bool:
        _, low, high = mean_over_seeds(own.rates(measure), one_more=True)
        return low <= theirs / 100 <= high

    if not own.rates(row["measure"]):
        return "not run: the group has no test images"
    mean_differs = (
        own.rates("train_weighted")
        and not pd.isna(row["train_weighted"])
        and not agrees("train_weighted", row["train_weighted"])
    )
    verdict = "differs in Avg" if mean_differs else "agrees"
    _, low, high = mean_over_seeds(own.rates(row["measure"]), one_more=True)
    is_weak = high - low > _WIDE
    verdict = "agrees weakly" if verdict == "agrees" and is_weak else verdict
    verdict = verdict if agrees(row["measure"], row["value"]) else "differs"
    return f"{verdict} (with boxes)" if own["outline"] == "boxes" else verdict


def image_against_text(series: Sequence[Series], keys: Sequence[str]) -> Table:
    runs: dict[tuple[Any, ...], dict[tuple[str, int], Series]] = {}
    for own in series:
        run = tuple(own[key] for key in [*keys, "method"])
        runs.setdefault(run, {})[own["projection"], own["n_vectors"]] = own
    lines = []
    for run, found in runs.items():
        for image_name, text_name in IMAGE_AND_TEXT:
            text = next((own for (name, _), own in found.items() if name == text_name), None)
            if not text or not (image := found.get((image_name, text["n_vectors"]))):
                continue
            # A zero-shot head under a text has nothing random, and so one row for all seeds.
            repeats = len(image.rows) // len(text.rows)
            change = worst_change(
                [own.repeat(repeats, 0) for own in text.correct()], image.correct()
            )
            better = "image" if change.low > 0 else "text" if change.high < 0 else "no clear answer"
            lines.append(
                dict(zip([*keys, "method"], run, strict=True))
                | {
                    "image source": image_name,
                    "text source": text_name,
                    "image": image.spread("worst_group"),
                    "text": text.spread("worst_group"),
                    "image − text": points(change),
                    "better": better,
                }
            )
    caption = (
        "Worst-group accuracy, in per cent, with as many images as texts projected out. The test "
        "is paired: the same probes, seeds and test images. Each 95% interval stands alone, with "
        "no correction for the others."
    )
    title = "Do image backgrounds beat text backgrounds?"
    return Table("image-against-text", title, caption, pd.DataFrame(lines), folded=len(lines) > 30)
