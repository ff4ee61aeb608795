"""From a file's bytes to the RGB picture that a viewer shows."""

import io
import warnings

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

MAX_PIXELS = 100_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM", "JPEG2000")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = "past the limit of 100 megapixels"

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # we have our own limit


class Unreadable(Exception):
    """This image can't be used, and the message says why."""


def open_image(content: bytes) -> Image.Image:
    """Reads the header only."""
    try:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except UnidentifiedImageError as error:
        raise Unreadable("not an image in a supported format; convert it to PNG or JPEG") from error
    except Image.DecompressionBombError as error:
        raise Unreadable(_TOO_LARGE) from error
    except Exception as error:  # each of Pillow's plugins has errors of its own
        raise Unreadable(f"corrupt ({error})") from error
    if image.width * image.height > MAX_PIXELS:
        raise Unreadable(_TOO_LARGE)
    return image


def decode_image(content: bytes, at_least: int = 0) -> Image.Image:
    """Upright, 8 bits a channel, and over white where it is transparent.

    With `at_least`, a JPEG is decoded faster and smaller, but no side shorter than that.
    """
    image = _upright(content, at_least)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def padded_pixels(image: Image.Image) -> NDArray[np.uint8]:
    """An RGB image as Pillow holds it, height × width × RGBX, read-only and seldom copied.

    torch's resizing kernel wants that layout too, and would only undo a packing into three bytes.
    """
    try:
        flat = pa.array(image).values.to_numpy()
    except ValueError:  # Pillow keeps a large image in several blocks
        flat = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8)
    pixels: NDArray[np.uint8] = flat.reshape(image.height, image.width, 4)
    return pixels


def _upright(content: bytes, at_least: int = 0) -> Image.Image:
    image = open_image(content)
    kind = image.format
    try:
        if at_least:
            image.draft(None, (at_least, at_least))
        image.load()
        if (turn := _TURNS.get(_orientation(image))) is not None:
            image = image.transpose(turn)
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            srgb = ImageCms.createProfile("sRGB")
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
                or image
            )
    except Exception as error:
        raise Unreadable(f"corrupt ({error})") from error
    if image.mode.startswith("I;16") or (image.mode == "I" and kind == "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise Unreadable("its 32-bit values have no standard brightness; save it with 8 or 16 bits")
    return image


def _orientation(image: Image.Image) -> int:
    """Viewers show an image whose EXIF is malformed as it is stored."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1


def keep_mask(image: Image.Image, content: bytes) -> Image.Image:
    """Black where the mask is transparent or, if it has no transparency, black.

    A grey mask is soft, and its brightest value keeps a pixel whole, be it 1 or 255. In a coloured
    one, every colour is the object.
    """
    try:
        rgba = np.asarray(_upright(content).convert("RGBA"))
    except Unreadable as error:
        raise Unreadable(f"its mask is {error}") from error
    mask = rgba[..., 3]
    if mask.min() == 255:
        mask = rgba[..., :3].max(-1)
        if (mask != rgba[..., :3].min(-1)).any():
            mask = np.minimum(mask, 1)
    if mask.shape != (image.height, image.width):
        raise Unreadable(
            f"its mask is {mask.shape[1]}×{mask.shape[0]}, and it is {image.width}×{image.height}"
        )
    if not mask.any():
        raise Unreadable("its mask is empty")
    alpha = Image.fromarray((mask * (255 / mask.max())).round().astype(np.uint8))
    return Image.composite(image, Image.new("RGB", image.size), alpha)


def keep_box(image: Image.Image, box: str) -> Image.Image:
    """Black outside the box, which is "x0 y0 x1 y1"."""
    x0, y0, x1, y1 = map(int, box.split())
    x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, image.width), min(y1, image.height)
    if x0 >= x1 or y0 >= y1:
        raise Unreadable("its box lies outside it")
    kept = Image.new("RGB", image.size)
    kept.paste(image.crop((x0, y0, x1, y1)), (x0, y0))
    return kept
