"""`clipskew embed`, from files to stored vectors."""

import io
import os
import shutil
import struct
import zlib
from collections import defaultdict

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps

from runner import locations
from runner.datasets.decoding import decode_image, keep_box, keep_mask
from tests.conftest import picture, write_model, write_pictures

NAMES = ["b/same.png", "a/same.png", "a/Ünï 猫.PNG", "a/photo.JPEG", "c/x.png"]


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "images", NAMES)


def saved(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_each_id_gets_stock_open_clips_vector_in_the_datas_order(embed, folder, tiny, monkeypatch):
    monkeypatch.setattr("runner.execution.shards.MOST_IMAGES", defaultdict(lambda: 2))
    pd.DataFrame({"path": NAMES}).to_csv(folder / "t.csv", index=False)
    vectors = embed(folder / "t.csv")
    model, _, transform = open_clip.create_model_and_transforms(tiny)
    theirs = model.eval().encode_image(
        torch.stack([transform(Image.open(folder / n)) for n in NAMES])
    )
    assert list(vectors) == NAMES and list(pd.read_parquet(embed.out)) == ["id", "embedding"]
    torch.testing.assert_close(torch.stack(list(vectors.values())), theirs, atol=0.02, rtol=0)
    assert torch.pdist(theirs).min() > 0.2  # or any order would pass


def viewer_cases():
    rgb = picture(0)
    grey, palette = rgb.convert("L"), rgb.quantize(16)
    rotated = Image.Exif()
    rotated[0x0112] = 6
    veiled, on_white = rgb.convert("RGBA"), rgb.copy()
    veiled.paste((9, 9, 9, 0), (0, 0, 20, 20))
    on_white.paste("white", (0, 0, 20, 20))
    keyed = np.where(np.asarray(palette)[..., None] == 3, 255, np.asarray(palette.convert("RGB")))
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    return {
        "grey": (saved(grey), grey),
        "palette": (saved(palette, "GIF"), palette),
        "transparent palette": (
            saved(palette, transparency=3),
            Image.fromarray(keyed.astype(np.uint8)),
        ),
        "cmyk": (saved(rgb.convert("CMYK"), "JPEG", quality=100), rgb),
        "16-bit png": (saved(deep), grey),
        "16-bit tiff": (saved(deep, "TIFF"), grey),
        "transparent": (saved(veiled), on_white),
        "rotated": (
            saved(rgb.rotate(90, expand=True), "JPEG", exif=rotated, quality=100, subsampling=0),
            rgb,
        ),
    }


@pytest.mark.parametrize("case", viewer_cases())
def test_images_decode_as_a_viewer_shows_them(case):
    content, expected = viewer_cases()[case]
    difference = np.asarray(decode_image(content), int) - np.asarray(expected.convert("RGB"), int)
    assert np.abs(difference).max() <= 4


def test_padding_keeps_a_corner_mark_that_the_crop_cuts_off(embed, tmp_path):
    (tmp_path / "wide").mkdir()
    image = picture(0, (128, 32))
    image.save(tmp_path / "wide/plain.png")
    image.paste("red", (0, 0, 30, 16))
    image.save(tmp_path / "wide/marked.png")
    assert torch.equal(*embed(tmp_path / "wide").values())
    assert not torch.allclose(*embed(tmp_path / "wide", "--resize=pad").values(), atol=0.01)


def test_only_new_content_is_embedded_and_unchanged_files_are_not_read(
    embed, folder, tmp_path, monkeypatch
):
    first = embed(folder)
    read, original = [], locations.read_bytes
    monkeypatch.setattr(locations, "read_bytes", lambda path: read.append(path) or original(path))
    write_pictures(folder, ["new.png"], seed=1)
    embed(folder)
    assert "1 embedded, 5 reused" in embed.said
    assert [path for path in read if not path.endswith(".parquet")] == [str(folder / "new.png")]

    shutil.copytree(folder, tmp_path / "copy")
    assert torch.equal(embed(tmp_path / "copy")["c/x.png"], first["c/x.png"])
    assert "0 embedded, 6 reused" in embed.said
    for other in (["--precision=bfloat16"], ["--resize=pad"]):
        embed(folder, *other)
        assert "6 embedded" in embed.said
    embed(folder, model=write_model(tmp_path / "other", seed=1))
    assert "6 embedded" in embed.said


def test_an_edit_that_keeps_size_and_time_is_caught(embed, tmp_path):
    (file := tmp_path / "images/a.bmp").parent.mkdir()
    picture(0).save(file)
    before, status = embed(file.parent), file.stat()
    picture(1).save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert not torch.allclose(embed(file.parent)["a.bmp"], before["a.bmp"], atol=0.01)


@pytest.mark.parametrize("where", [0.0, 0.5])
def test_a_damaged_shard_of_features_is_embedded_again(embed, folder, store, where):
    before = embed(folder)
    (shard,) = store.glob("features/**/*.parquet")
    content = bytearray(shard.read_bytes())
    start = 30 + int(where * 1000)
    content[start : start + 8] = b"damaged!"
    shard.write_bytes(content)
    torch.testing.assert_close(embed(folder), before)
    assert "5 embedded" in embed.said


def oversized_png():
    content = bytearray(saved(picture(0)))
    content[16:24] = struct.pack(">II", 10_001, 10_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_unreadable_images_are_all_named_and_the_rest_is_kept(embed, folder):
    jpeg = saved(picture(0, (300, 300)), "JPEG")
    bad = {
        "cut.jpg": (jpeg[: len(jpeg) // 2], "corrupt"),
        "empty.png": (b"", "not an image"),
        "phone.heic": (b"\0\0\0\x18ftypheic" + bytes(99), "not an image in a supported format"),
        "huge.png": (oversized_png(), "past the limit of 100 megapixels"),
        "depth.tif": (saved(picture(0).convert("F"), "TIFF"), "its 32-bit values"),
    }
    good = embed(folder, "--precision=float32")
    for name, (content, _) in bad.items():
        (folder / name).write_bytes(content)
    mixed = [name for pair in zip(bad, NAMES, strict=True) for name in pair]
    pd.DataFrame({"path": ["gone.jpg", *mixed]}).to_csv(folder / "t.csv", index=False)

    embed(folder / "t.csv", status=2)
    assert "gone.jpg: missing" in embed.said
    assert all(f"{name}: {why}" in embed.said for name, (_, why) in bad.items())
    kept = embed(folder / "t.csv", "--skip-unreadable")
    assert (
        "6 unreadable images were left out" in embed.said and "0 embedded, 5 reused" in embed.said
    )
    torch.testing.assert_close(kept, good)


def test_out_is_never_a_file_that_we_did_not_write(embed, folder, tmp_path):
    pd.DataFrame({"path": ["images/c/x.png"]}).to_parquet(tmp_path / "features.parquet")
    embed(tmp_path / "features.parquet", status=2)
    assert list(pd.read_parquet(tmp_path / "features.parquet")) == ["path"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_turns_as_pillows_own_helper_does(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for kind in ("JPEG", "TIFF"):
        content = saved(picture(0), kind, exif=exif)
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        assert np.array_equal(decode_image(content), expected)


def test_malformed_exif_does_not_make_a_photograph_unreadable():
    content = saved(picture(0), "JPEG", dpi=(72, 72), exif=b"Exif\0\0not a tiff header")
    assert decode_image(content).size == (48, 40)


@pytest.mark.parametrize(
    "inside, outside",
    [
        ((255,) * 4, (255, 255, 255, 0)),
        ((9, 80, 0, 255), (0,) * 4),
        ((128, 0, 0, 255), (0, 0, 0, 255)),
    ],
    ids=["white on nothing", "cut-out", "coloured"],
)
def test_masks_as_tools_save_them(inside, outside):
    mask = Image.new("RGBA", (48, 40), outside)
    mask.paste(inside, (5, 6, 30, 20))
    assert np.array_equal(keep_mask(picture(0), saved(mask)), keep_box(picture(0), "5 6 30 20"))
