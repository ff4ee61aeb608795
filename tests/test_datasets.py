import os

import pandas as pd
import pytest

from runner import InputError
from runner.datasets.readers import read_manifest
from tests.conftest import write_pictures

CLEAN = "path,label,group,split\n007,cat,in,train\na b/é.jpg,dog,out,val\n0010,cat,NA,test\n"


def table(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return read_manifest(str(tmp_path / name))


def plain(manifest):
    groups = manifest.groups()
    names = [groups.names[group] for group in groups.group]
    return list(zip(manifest.images["id"], manifest.images["split"], names, strict=True))


EXPECTED = [
    ("007", "train", "cat / in"),
    ("a b/é.jpg", "val", "dog / out"),
    ("0010", "test", "cat / NA"),
]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "My images, 2nd batch,,\n,,,\n" + CLEAN.replace("\n0010", "\n,,,\n\n0010") + "\n\n",
        CLEAN.replace("path,label,group,split", ' Path , LABEL,"Group",Split ').replace(
            ",cat", ", cat "
        ),
        CLEAN.replace("\n", ",,\n").replace("train", "Training").replace("val,", "VALIDATION,"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    manifest = table(tmp_path, text)
    assert plain(manifest) == EXPECTED
    assert manifest.images["path"].iloc[1] == str(tmp_path / "a b/é.jpg")


def test_a_parquet_table_reads_like_the_csv(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "t.csv", dtype=str, keep_default_na=False)
    frame.astype({"label": "category"}).assign(box=[[1, 2]] * 3).to_parquet(tmp_path / "t.parquet")
    assert plain(read_manifest(str(tmp_path / "t.parquet"))) == EXPECTED


@pytest.mark.parametrize(
    "text, message",
    [
        ("Title\n\n" + CLEAN.replace("dog", ""), r"no label in row 5 \('a b/é.jpg'\)"),
        (CLEAN.replace("0010", "007"), r"repeated path in row 2 \('007'\), row 4"),
        (CLEAN.replace("val", "holdout"), r"split other than .* row 3 \('holdout'\)"),
        (CLEAN.replace(",test", ","), "split other than .* row 4"),
        (
            CLEAN.replace("0010,cat", "0010,Cat"),
            r"several ways in row 2 \('cat'\), row 4 \('Cat'\)",
        ),
        (CLEAN.replace("a b/", "a,b/"), "row 3: 5 cells under a header of 4"),
        (CLEAN.replace("007", '"007'), "Check its quotes"),
        (CLEAN.replace("path", "file"), "no column named path"),
        (CLEAN.replace("group", "Label"), "two columns named 'label'"),
        (CLEAN.replace("label", "lable"), "has: lable, group"),
        ("path,label\n", "no rows"),
    ],
)
def test_a_bad_table_names_the_row(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text).groups()


def test_a_folder_lists_images_and_names_whatever_else_it_holds(tmp_path):
    images = ["cat/a.JPG", "cat/deep/猫 1.png", "dog/a.JPG", "dog/phone.HEIC"]
    litter = [".DS_Store", "cat/._a.JPG", "__MACOSX/cat/a.JPG", "dog/Thumbs.db", ".cache/b.png"]
    write_pictures(tmp_path, [*images, *litter, "dog/IM0001"])
    os.symlink(tmp_path, tmp_path / "dog/loop")  # noqa: PTH211
    manifest = read_manifest(str(tmp_path))
    assert plain(manifest) == [(id, "test", id[:3]) for id in images]
    assert manifest.notes[0].startswith("1 files") and manifest.notes[0].endswith(": dog/IM0001")


def test_folders_for_splits_lie_above_the_classes(tmp_path):
    write_pictures(tmp_path, ["Train/cat/a.png", "valid/dog/a.png"])
    expected = [("Train/cat/a.png", "train", "cat"), ("valid/dog/a.png", "val", "dog")]
    assert plain(read_manifest(str(tmp_path))) == expected
    write_pictures(tmp_path, ["samples/x.png"])
    with pytest.raises(InputError, match=r"outside them: samples/x\.png"):
        read_manifest(str(tmp_path))


def write_celeba(folder, layout):
    rows = [("000001.jpg", 1, -1, 1, 0), ("000002.jpg", -1, 1, 1, 1), ("000003.jpg", -1, -1, -1, 2)]
    if layout == "csv":
        write_pictures(folder / "img_align_celeba/img_align_celeba", [row[0] for row in rows])
        attributes = [
            "image_id,Blond_Hair,Male,Smiling",
            *(",".join(map(str, r[:4])) for r in rows),
        ]
        (folder / "list_attr_celeba.csv").write_text("\r\n".join(attributes))
        partition = ["image_id,partition", *(f"{r[0]},{r[4]}" for r in reversed(rows))]
        (folder / "list_eval_partition.csv").write_text("\n".join(partition))
        return
    write_pictures(folder / "Img/img_align_celeba", [row[0] for row in rows])
    lines = ["3"] * (layout == "official") + ["Blond_Hair Male Smiling "]
    lines += ["{} {:2} {:2} {:2}".format(*row) for row in rows]
    for name, text in {
        "Anno/list_attr_celeba.txt": "\r\n".join(lines),
        "Eval/list_eval_partition.txt": "\n".join(f"{r[0]} {r[4]}" for r in rows),
    }.items():
        (folder / name).parent.mkdir()
        (folder / name).write_text(text)


@pytest.mark.parametrize("layout", ["official", "no count line", "csv"])
def test_celeba_layouts(tmp_path, layout):
    write_celeba(tmp_path, layout)
    manifest = read_manifest(str(tmp_path))
    assert manifest.present().all()
    assert plain(manifest) == [
        ("000001.jpg", "train", "blond hair / female"),
        ("000002.jpg", "val", "not blond hair / male"),
        ("000003.jpg", "test", "not blond hair / female"),
    ]
    other = manifest.groups("Smiling", "blond hair")
    assert other.classes == ["not smiling", "smiling"] and other.group.tolist() == [3, 2, 0]


def test_a_cut_short_celeba_list_is_refused(tmp_path):
    write_celeba(tmp_path, "official")
    file = tmp_path / "Anno/list_attr_celeba.txt"
    file.write_text(file.read_text().rpartition("\n")[0])
    with pytest.raises(InputError, match="lists 3 images, but has 2 rows"):
        read_manifest(str(tmp_path))


def test_check_compares_waterbirds_with_the_published_counts(clipskew, real_data):
    whole = clipskew("data", "check", real_data / "waterbirds-features").stdout
    assert "match the published" in whole and "11,788 are missing" in whole
    sample = clipskew("data", "check", real_data / "waterbirds-sample").stdout
    assert "DIFFER from the published" in sample and "partial copy" in sample and "3498" in sample
