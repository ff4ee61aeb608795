import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner import InputError
from runner.config.loading import SHIPPED
from runner.datasets.words import clean_words, read_words
from runner.studies import STUDIES, resolve
from tests.conftest import ROOT


def config(*assignments):
    return resolve("promptcraft_grid", assignments).config


def test_the_default_grid_is_the_papers_size_and_no_word_gives_another_away():
    default = config()
    assert {name: len(words) for name, words in default.words.items()} == {
        "animals": 44,
        "foods": 51,
    }
    words = [word for words in default.words.values() for word in words]
    assert not [(a, b) for a in words for b in [*words, *default.template] if a != b and a in b]
    assert all(any(" " in word for word in words) for words in default.words.values())
    assert resolve("figure4").config == default


def test_the_help_names_every_study_and_each_has_a_job_script(clipskew):
    said = clipskew("run", "--help").output
    assert all(name in said and (ROOT / f"jobs/{name}.py").exists() for name in STUDIES)


def test_a_list_is_a_sweep_and_text_is_taken_as_typed():
    swept = config("lr=[1e-2, 0.01, .02]", "steps=[1,2]", "template={}: a #1 'photo'")
    assert swept.lr == [0.01, 0.02] and swept.template == ["{}: a #1 'photo'"]
    assert swept.swept() == ["steps", "lr"] and len(list(swept.combinations())) == 4
    assert config("template={}").template == ["{}"]
    assert config("template=['a {}', 'the {}']").template == ["a {}", "the {}"]


def test_yaml_words_stay_words(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text(
        "study: promptcraft_grid\nwords:\n  odd: [no, null, On, 007, 1.50, ~]\n  no: [a]"
    )
    expected = {"odd": ["no", "null", "on", "007", "1.50", "~"], "no": ["a"]}
    assert resolve(file).config.words == expected
    assert config("words={odd: [no, null, On, 007, 1.50, ~], no: [a]}").words == expected


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/c.yaml").write_text("study: promptcraft_grid\nwords: {a: w.txt}")
    (tmp_path / "sub/w.txt").write_text("beside")
    (tmp_path / "w.txt").write_text("here")
    monkeypatch.chdir(tmp_path)
    assert resolve("sub/c.yaml", ["words.b=w.txt"]).config.words == {"a": ["beside"], "b": ["here"]}
    assert config("words=w.txt").words == {"w": ["here"]}


@given(st.lists(st.text(st.characters(exclude_categories=["C", "Z"]), min_size=1), min_size=1))
def test_a_resolved_config_reads_back_as_itself(tmp_path_factory, words):
    original = resolve("promptcraft_grid", ["lr=[1e-5, 1]"], {"words": {"x.y": words}}).config
    file = tmp_path_factory.mktemp("resolved") / "config.yaml"
    file.write_text(yaml.safe_dump({"study": "promptcraft_grid", **original.resolved()}))
    assert resolve(file).config == original


@pytest.mark.parametrize(
    "assignment, message",
    [
        ("stpes=3", "Did you mean 'steps'"),
        ("lambda=3", "cosine_weight"),
        ("steps", "KEY=VALUE"),
        ("steps=[]", "steps: the list is empty"),
        ("steps=1.5", "steps: .*integer"),
        ("lr=nan", "lr: .*finite"),
        ("lr=-1", "lr: .*greater than 0"),
        ("method=magic", "method: .*'paper'"),
        ("template=a photo", "exactly one {}"),
        ("template={} and {}", "exactly one {}"),
        ("template=[a {}, b {}]", "Quote text"),
        ("words={}", "no set"),
        ("words.pets=[]", "'pets' is empty"),
        ("words.pets=", "'pets' is empty"),
        ("words.pets=[[a]]", "list of words"),
        ("words.pets=missing.txt", "Can't read the word list"),
        ("device=[cpu, cuda]", "device: "),
    ],
)
def test_a_bad_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        config(assignment)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)
)


@pytest.mark.parametrize(
    "text, message",
    [
        ("steps: 1", "must name its study"),
        ("study: promptcraft", "Did you mean 'promptcraft_grid'"),
        ("- a list", "key: value"),
        ("study: promptcraft_grid\nlr: 1\nlr: 2", "line 3.*'lr' is given twice"),
        ("study: promptcraft_grid\n\tlr: 1", "line 2"),
        pytest.param("# " + "x" * 1_000_000, "limit of 1 MB", id="long"),
        pytest.param(ALIAS_BOMB, "aliases are expanded", id="aliases"),
        pytest.param("a: " + "[" * 2000, "not valid YAML", id="deep"),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve(tmp_path / "c.yaml")


@pytest.mark.parametrize("file", sorted(SHIPPED.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_config_is_valid_by_name(file):
    needed = {
        "figure1": ["data=x", "boxes=y"],
        "multilabel_cross_dataset": ["data=x", "target=y"],
        "demo": [],
        "figure4": [],
    }.get(file.stem, ["data=x"])
    assert resolve(file.stem, needed).file == file


@pytest.mark.parametrize(
    "text",
    [
        "crème brûlée\npolar bear\nno",
        "\ufeffCrème Brûlée\r\n\r\n  POLAR   bear \r\nNo\r\npolar\u00a0bear\r\n\r\n",
        "# Things\n- cre\u0300me bru\u0302le\u0301e\n- polar bear\n- no\n",
        '"crème brûlée",\r"polar bear",\r,\r"no",',
        "1. crème brûlée\n2. polar bear\n3) no",
    ],
)
def test_word_lists_as_people_type_them(tmp_path, text):
    (tmp_path / "w.txt").write_bytes(text.encode())
    assert read_words(tmp_path / "w.txt") == ["crème brûlée", "polar bear", "no"]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"cat\ndog, horse", "line 2"),
        (b"Animals:\ncat", "line 1"),
        ("crème".encode("cp1252"), "UTF-8"),
        ("cat".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_an_ambiguous_word_list_names_the_cause(tmp_path, content, message):
    (tmp_path / "w.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_words(tmp_path / "w.txt")


@given(st.lists(st.text(st.characters(exclude_categories=["Cc", "Cs"]))))
def test_cleaning_twice_changes_nothing(words):
    assert clean_words(clean_words(words)) == clean_words(words)
