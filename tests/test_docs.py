"""The docs are current, their links lead somewhere, and their commands and examples work."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch
import torch.nn.functional as F
import typer

import runner
from runner.cli import app
from runner.studies import STUDIES, resolve
from scripts import build_configuration
from tests.conftest import ROOT, example, write_pictures

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]
SYNOPSIS = re.compile(r"\s\[|\bDIR\.\.\.|\bSTUDY\b")
# What a page expects its reader to have, or an earlier command to have written.
FILES = {"pets.txt": "cat\ndog\n", "words/prompts.json": '{"cat": ["a cat"], "dog": ["a dog"]}'}


def test_the_configuration_page_is_current():
    written = build_configuration.PAGE.read_text()
    assert written == build_configuration.page(), "run python scripts/build_configuration.py"


@pytest.mark.parametrize("study", STUDIES)
def test_every_key_is_described(study):
    fields = STUDIES[study].schema.model_fields
    assert [key for key, field in fields.items() if not field.description] == []


def prose(file):
    return re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL)


def anchors(file):
    headings = re.findall(r"^#+ (.*)", prose(file), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / (path or Path(page).name)
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)\)", prose(ROOT / page))
    assert [link for link in links if "://" not in link and not resolves(link)] == []


def commands(page):
    """The arguments of each `clipskew` line, as a shell would pass them."""
    for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        for name, value in re.findall(r'^(\w+)="(.*)"$', block, re.MULTILINE):
            block = block.replace(f"${name}", value)
        for line in re.findall(r"^(?:\S*/)?clipskew (.*)", block.replace("\\\n", ""), re.MULTILINE):
            if not SYNOPSIS.search(re.sub(r"'.*?'|\".*?\"|#.*", "", line)):
                yield shlex.split(line, comments=True)


def parse(arguments):
    """The command's name and its parameters, without running it."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    return name, command.make_context(name, arguments).params


@pytest.mark.parametrize(
    "arguments",
    [pytest.param(own, id=f"{page}: {' '.join(own)}") for page in PAGES for own in commands(page)],
)
def test_commands_are_valid(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    name, given = parse(arguments)
    if name == "run":
        resolve(given["source"], given["overrides"] or [])


def test_a_stale_command_would_be_noticed():
    assert len([own for page in PAGES for own in commands(page)]) > 30
    with pytest.raises(Exception, match="No such option"):
        parse(["embed", "photos", "--out", "features.parquet", "--size", "3"])


def test_the_python_example_runs(tiny, untracked, tmp_path, monkeypatch, capsys):
    run = runner.run
    cheap = {"model": tiny, "steps": 2, "executor": "inline"}
    monkeypatch.setitem(vars(runner), "run", lambda study, **given: run(study, **given, **cheap))
    (script := tmp_path / "example.py").write_text(example("docs/running.md", "runner.run"))
    pairs = runpy.run_path(str(script))["pairs"]
    assert pairs.groupby("lr").size().to_dict() == {0.005: 4, 0.01: 4}
    assert str(pairs.attrs["out"]) in capsys.readouterr().out


def test_a_new_study_is_one_short_file(tiny, untracked, embed, tmp_path, monkeypatch):
    source = example("CONTRIBUTING.md", "STUDY = ")
    assert len(source.splitlines()) < 100
    monkeypatch.setitem(sys.modules, "cohesion", module := ModuleType("cohesion"))
    exec(source, vars(module))
    monkeypatch.setitem(STUDIES, "cohesion", module.STUDY)
    names = [f"{label}/{number}.png" for label in ("cat", "dog") for number in range(3)]
    photos = write_pictures(tmp_path / "photos", names)
    settings = {"data": photos, "model": tiny, "resize": ["crop", "pad"], "executor": "inline"}

    first = runner.run("cohesion", **settings)
    assert first.attrs["cells_computed"] == 4
    vectors = embed(photos)
    for label in ("cat", "dog"):
        own = F.normalize(torch.stack([v for id, v in vectors.items() if id.startswith(label)]))
        expected = F.cosine_similarity(own, own.mean(0, keepdim=True)).mean().item()
        (found,) = first.query("label == @label and resize == 'crop'")["cohesion"]
        assert found == pytest.approx(expected, abs=1e-5) and expected < 0.999
    assert len(first.attrs["configurations"]) == 2

    again = runner.run("cohesion", **settings)
    assert (again.attrs["cells_computed"], again.attrs["cells_reused"]) == (0, 4)
    assert again["cohesion"].tolist() == first["cohesion"].tolist()
