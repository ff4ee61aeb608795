"""From a model's name to its architecture and its file of trained weights.

This package imports open_clip and timm where it uses them. They take longer to import than PyTorch,
which bad input need not wait for, and nor need vectors that were made before.
"""

import hashlib
import json
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from runner.errors import InputError, RunError, unknown

OPENAI_BY_DEFAULT = ("RN50", "ViT-B-32", "ViT-B-16", "ViT-L-14", "ViT-L-14-336")
_CONFIG_FILE = "open_clip_config.json"
_WEIGHTS_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    architecture: dict[str, Any]
    """open_clip's model config, or {"timm": NAME}."""
    preprocess: dict[str, Any]
    """The fields of `core.resizing.Preprocess`."""
    weights: Callable[[], Path]
    """Finds the file, downloading it if need be."""

    def digest(self) -> str:
        file = self.weights()
        status = file.stat()
        return _digest(file, (status.st_size, status.st_ino, status.st_ctime_ns))

    def verify(self, digest: str) -> None:
        if self.digest() != digest:
            raise RunError(f"This worker's {self.weights()} differs from the driver's.")

    def tensors(self) -> dict[str, Tensor]:
        """A safetensors file is mapped, so a tower that isn't used is never read."""
        import open_clip

        file = self.weights()
        try:
            return dict(open_clip.factory.load_state_dict(str(file), weights_only=True))
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise InputError(f"{file} is damaged, or holds more than plain tensors.") from error

    def fitting(
        self, stored: dict[str, Tensor], stock: torch.nn.Module, exactly: str | None
    ) -> dict[str, Tensor]:
        """The tensors that `stock` takes. None may be left over that starts with `exactly`."""
        expected = stock.state_dict()
        claimed = {name for name in stored if exactly is not None and name.startswith(exactly)}
        names = sorted(n for n in claimed | expected.keys() if not n.endswith("batches_tracked"))
        for name in names:
            if (
                name not in stored
                or name not in expected
                or stored[name].shape != expected[name].shape
            ):
                raise InputError(
                    f"{self.weights()} does not fit the model's architecture at {name}."
                )
        return {name: stored[name] for name in names}


def find_checkpoint(model: str) -> Checkpoint:
    """Resolve NAME, NAME:TAG, hf-hub:REPO, local-dir:FOLDER or timm:NAME to trained weights."""
    head, _, tail = model.partition(":")
    if head == "local-dir":
        return _described(lambda *names: _from_folder(Path(tail), *names))
    if head == "hf-hub":
        return _described(lambda *names: _from_hub(tail, *names))
    if head == "timm":
        return _timm(tail)
    if Path(tail or head).is_file():
        raise InputError(
            f"{tail or head} does not state its activation and preprocessing. Put it in a folder "
            f"as {_WEIGHTS_FILES[0]}, beside an {_CONFIG_FILE}, and use model=local-dir:FOLDER."
        )
    return _published(head.replace("/", "-"), tail)


@cache
def _digest(file: Path, stamp: object) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _described(find: Callable[..., Path]) -> Checkpoint:
    file = find(_CONFIG_FILE)
    try:
        config = json.loads(file.read_bytes())
        architecture = dict(config["model_cfg"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is not JSON with a 'model_cfg' object: {error}") from error
    preprocess = _preprocess(architecture, config.get("preprocess_cfg", {}))
    return Checkpoint(architecture, preprocess, lambda: find(*_WEIGHTS_FILES))


def _preprocess(architecture: dict[str, Any], stated: dict[str, Any]) -> dict[str, Any]:
    """What the weights state, over open_clip's defaults."""
    from open_clip.transform import PreprocessCfg, merge_preprocess_dict
    from open_clip.utils import to_2tuple

    settings = merge_preprocess_dict(PreprocessCfg(), stated)
    height, width = to_2tuple(architecture.get("vision_cfg", {}).get("image_size", 224))
    return {
        "height": height,
        "width": width,
        "mean": tuple(settings["mean"]),
        "std": tuple(settings["std"]),
        "interpolation": settings["interpolation"],
        "mode": settings["resize_mode"],
    }


def _timm(name: str) -> Checkpoint:
    import timm

    if not timm.is_model(name):
        raise unknown("timm model", name, timm.list_models())
    try:
        published = timm.get_pretrained_cfg(name)
    except RuntimeError:
        raise unknown(
            "timm weights", name, timm.list_pretrained(f"{name.partition('.')[0]}.*")
        ) from None
    if published is None or not (repository := published.hf_hub_id):
        raise InputError(f"The timm model {name!r} has no trained weights on the Hugging Face hub.")
    preprocess = {
        "height": published.input_size[1],
        "width": published.input_size[2],
        "mean": tuple(published.mean),
        "std": tuple(published.std),
        "interpolation": published.interpolation,
        "mode": "squash" if published.crop_mode == "squash" else "shortest",
        "crop_share": published.crop_pct,
    }
    file = published.hf_hub_filename or "model.safetensors"
    architecture = {"timm": name.partition(".")[0]}
    return Checkpoint(architecture, preprocess, lambda: _from_hub(repository, file))


def _published(name: str, tag: str) -> Checkpoint:
    import open_clip

    if name not in open_clip.list_models():
        raise unknown("model", name, open_clip.list_models())
    tags = open_clip.list_pretrained_tags_by_model(name)
    if not tags:
        raise InputError(f"Model {name!r} has no trained weights in open_clip.")
    if not tag and name.removesuffix("-quickgelu") not in OPENAI_BY_DEFAULT:
        choices = ", ".join(f"{name}:{option}" for option in tags)
        raise InputError(f"Model {name!r} needs its weights named. Choose from: {choices}.")
    published = open_clip.get_pretrained_cfg(name, tag or "openai")
    if not published:
        raise unknown(f"weights for {name}:", tag, tags)
    # The weights decide the activation: under the other one they give other vectors.
    architecture = open_clip.get_model_config(name)
    architecture["quick_gelu"] = published.get("quick_gelu", False)
    repository, _, file = published["hf_hub"].rpartition("/")
    files = (str(Path(file).with_suffix(".safetensors")), file) if file else _WEIGHTS_FILES
    return Checkpoint(
        architecture, _preprocess(architecture, published), lambda: _from_hub(repository, *files)
    )


def _from_hub(repository: str, *names: str) -> Path:
    """A cached copy needs no network, and does not change under a sweep when the hub's does."""
    from huggingface_hub import try_to_load_from_cache
    from open_clip.pretrained import download_pretrained_from_hf

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(repository, name), str):
                return Path(cached)
        return Path(download_pretrained_from_hf(repository, names[-1]))
    except (OSError, ValueError) as error:
        cause = str(error).rpartition("Last error: ")[2].strip().partition("\n")[0]
        raise InputError(
            f"Can't download {names[0]} from the Hugging Face repository {repository}, and it is "
            f"not in the local cache: {cause}"
        ) from error


def _from_folder(folder: Path, *names: str) -> Path:
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"The model folder {folder} has no {' or '.join(names)}.")
