"""The readers of VOC, COCO and users' multi-label tables."""

import json

import pytest

from runner import InputError
from runner.datasets.multilabel import read_labelled, shared_labels, voc
from runner.datasets.multilabel.labelled import Reading


def read(place, **reading):
    """Each image's split, and the labels that are not absent."""
    data = read_labelled(str(place), Reading(**reading))
    return {
        image.id: (
            image.split,
            {name: int(v) for name, v in zip(data.labels, own, strict=True) if v},
        )
        for image, own in zip(data.images.itertuples(), data.truth, strict=True)
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def xml(*objects):
    inner = "".join(f"<object>{own}</object>" for own in objects)
    return f"<annotation><owner><name>cow</name></owner>{inner}</annotation>"


HARD = "<difficult>1</difficult>"
VOC = {
    "ImageSets/Main/trainval.txt": "000001\r\n\r\n000002 \r\n",
    "ImageSets/Main/train.txt": "000001\n",
    "ImageSets/Main/test.txt": "000003",
    "Annotations/000001.xml": xml("<part><name>hand</name></part><name> Person </name>"),
    "Annotations/000002.xml": xml(
        "<name>cat</name>", f"<name>cat</name>{HARD}", f"<name>dog</name>{HARD}"
    ),
    "Annotations/000003.xml": xml(),
}


@pytest.mark.parametrize(
    "rule, dog", [("ignore", {"dog": -1}), ("positive", {"dog": 1}), ("negative", {})]
)
def test_voc_from_annotations_or_from_class_lists(tmp_path, rule, dog):
    expected = {
        "000001": ("train", {"person": 1}),
        "000002": ("train", {"cat": 1} | dog),
        "000003": ("test", {}),
    }
    write(tmp_path / "a/VOCdevkit/VOC2007", VOC)
    assert read(tmp_path / "a", difficult=rule) == expected
    lists = {name: text for name, text in VOC.items() if name.startswith("ImageSets")}
    for label, (first, second) in {"person": (1, -1), "cat": (-1, 1), "dog": (-1, 0)}.items():
        lists[f"ImageSets/Main/{label}_trainval.txt"] = f"000002 {second:2}\n000001 {first:2}\n"
        lists[f"ImageSets/Main/{label}_test.txt"] = "000003 -1\n"
    assert read(write(tmp_path / "b", lists), difficult=rule) == expected


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("Annotations/000003.xml", "<annotation><object>", r"000003.xml is not valid XML"),
        ("Annotations/000003.xml", "<html/>", r"000003.xml holds <html>"),
        ("Annotations/000003.xml", xml("<name>dogg</name>"), r"000003.xml: Unknown .*'dog'\?"),
        ("Annotations/000003.xml", xml(HARD), r"000003.xml: an object has no <name>"),
        ("Annotations/000003.xml", xml("<name>cat</name><difficult>2</difficult>"), "'2', not 0"),
        ("ImageSets/Main/test.txt", "000004", r"annotation .*000004.xml"),
        ("ImageSets/Main/test.txt", "000002", r"'000002' is listed twice, in .*trainval.txt and"),
        ("ImageSets/Main/test.txt", "\n000003 1", r"test.txt, line 2"),
    ],
)
def test_bad_voc_files_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, VOC | {name: content}))


def coco(images, categories, *present):
    return {
        "images": [{"id": id, "file_name": f"{id}.jpg"} for id in images],
        "categories": [{"id": id, "name": name} for id, name in categories.items()],
        "annotations": [{"image_id": i, "category_id": c, "iscrowd": 1} for i, c in present],
    }


THINGS = {63: "couch", 1: "person"}
COCO = {
    "annotations/instances_train2014.json": coco([7, 8], THINGS, (7, 63), (7, 63)),
    "annotations/instances_val2014.json": coco([9, 10], THINGS, (9, 1)),
    "annotations/stuff_train2017.json": coco(
        [7, 8, 9, 11], {183: "other", 92: "sky"}, (9, 92), (8, 183), (11, 92)
    ),
}


def test_coco_is_joined_with_its_stuff_by_image(tmp_path):
    assert read(write(tmp_path, COCO)) == {
        "7": ("train", {"couch": 1}),
        "8": ("train", {}),
        "9": ("test", {"person": 1, "sky": 1}),
        "10": ("test", {"sky": -1}),
    }
    data = read_labelled(str(tmp_path), Reading())
    assert (data.labels, data.stuff) == (["person", "couch", "sky"], {"sky"})
    assert read(tmp_path, stuff=False, unannotated="drop").keys() == {"7", "9"}
    person, sofa = (voc.LABELS.index(name) for name in ("person", "sofa"))
    assert shared_labels(voc.LABELS, data.labels) == {person: 0, sofa: 1}


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("val2014", '{"images": [', "val2014.json is not JSON"),
        ("val2014", "[]", "val2014.json is not JSON in COCO's form"),
        ("val2014", {"images": []}, "val2014.json .* lacks 'categories'"),
        ("val2014", coco([9], THINGS, (9, 5)), "val2014.json: .* category 5"),
        ("val2014", coco([9], THINGS, (4, 1)), "val2014.json: .* image 4"),
        ("val2014", coco([9, 9], THINGS), "'9' is listed twice, in .*val2014.json"),
        ("val2014", coco([7], THINGS), "'7' is listed twice"),
        ("val2014", coco([9], {1: "cat"}), "val2014.json calls category 1 'cat'"),
        ("val2017", coco([9], THINGS), "years 2014, 2017"),
    ],
)
def test_bad_coco_files_are_named(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, COCO | {f"annotations/instances_{name}.json": content}))


@pytest.mark.parametrize(
    "text",
    [
        "path,split,labels,ignore\na,train,cat;hot dog,\nb,val,,cat\nc,test,cat,\n",
        'My\n\nPath;Split;Labels;Ignore\na;Train;"cat ; hot dog;";\n;;;\nb;VAL;;cat\nc;test;CAT\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(write(tmp_path, {"t.csv": text}) / "t.csv") == {
        "a": ("train", {"cat": 1, "hot dog": 1}),
        "b": ("train", {"cat": -1}),
        "c": ("test", {"cat": 1}),
    }


@pytest.mark.parametrize(
    "row, message",
    [
        ("b,test,catt", r"t.csv, row 3: Unknown label 'catt'"),
        ('b,train,"cat, dog"', "row 3: 'cat, dog' looks like several"),
        ("b,train,cat dog", "row 3: 'cat dog' looks like several"),
        ("b,train,cat,cat", "both present and ignored in row 3"),
        ("a,test,cat", "a repeated path in row 2"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, message):
    write(tmp_path, {"t.csv": f"path,split,labels,ignore\na,train,cat;dog\n{row}\n"})
    with pytest.raises(InputError, match=message):
        read(tmp_path / "t.csv")
