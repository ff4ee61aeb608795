import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner import InputError
from runner.locations import write_bytes
from runner.store.keys import cell_keys
from runner.store.places import lasting_folder
from runner.store.shards import Shelf


def rows(**values):
    return pd.DataFrame({"key": list(values), "value": list(values.values())})


def read(shelf):
    return dict(shelf.read().itertuples(index=False))


def test_the_latest_row_for_a_key_wins(tmp_path):
    shelf = Shelf(f"{tmp_path}/shelf")
    assert shelf.read().empty
    shelf.add(rows(a=1, b=1))
    shelf.add(rows(b=2, c=2), writer="0")
    assert read(shelf) == {"a": 1, "b": 2, "c": 2}


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:40] + bytes(8) + b[48:], lambda b: b""]
)
def test_a_damaged_shard_is_set_aside(tmp_path, damage):
    shelf = Shelf(f"{tmp_path}/shelf")
    shelf.add(rows(a=1))
    shelf.add(rows(b=2))
    file = tmp_path / "shelf" / min(shelf.sizes())
    file.write_bytes(damage(file.read_bytes()))
    assert read(shelf) == {"b": 2}
    assert len(list(tmp_path.glob("shelf/*.damaged"))) == 1


def test_a_store_that_cannot_be_read_is_an_error_rather_than_empty(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        Shelf(f"{tmp_path}/file/shelf").read()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("disk full")

    write_bytes(f"{tmp_path}/file", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="disk full"):
        write_bytes(f"{tmp_path}/file", b"new")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@given(st.sets(st.tuples(st.text('a," \\', max_size=3), st.text('a," \\', max_size=3)), min_size=1))
def test_keys_tell_cells_and_settings_apart_and_ignore_order(pairs):
    cells = pd.DataFrame(sorted(pairs), columns=["x", "y"])
    keys = cell_keys({"lr": 1}, cells)
    assert len({*keys, *cell_keys({"lr": 2}, cells)}) == 2 * len(pairs)
    assert cell_keys({"lr": 1}, cells[::-1]).equals(keys[::-1])


def test_a_folder_that_would_not_keep_results_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for location, message in [
        (tmp_path / "session_1/runtime_resources/working_dir_files/_ray_pkg_1/out", "Ray deletes"),
        (tmp_path / "file/out", "not a writable folder"),
        (
            "s3://key:secret@bucket/out",
            "^--out must be a local path or s3://BUCKET/PREFIX, without [a-z]*.$",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            lasting_folder(location, "--out")
