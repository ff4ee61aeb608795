"""From a model's name to its architecture and its file of trained weights."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import open_clip
from huggingface_hub import try_to_load_from_cache
from open_clip.pretrained import download_pretrained_from_hf

from runner.errors import InputError, unknown

OPENAI_BY_DEFAULT = ("RN50", "ViT-B-32", "ViT-B-16", "ViT-L-14", "ViT-L-14-336")
_CONFIG_FILE = "open_clip_config.json"
_WEIGHTS_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


@dataclass(frozen=True)
class Checkpoint:
    """A model's open_clip architecture. `weights()` finds its file, downloading if need be."""

    architecture: dict[str, Any]
    weights: Callable[[], Path]


def find_checkpoint(model: str) -> Checkpoint:
    """Resolve NAME, NAME:TAG, hf-hub:REPO or local-dir:FOLDER. None can mean random weights."""
    head, _, tail = model.partition(":")
    if head == "local-dir":
        return Checkpoint(
            _read_architecture(_from_folder(Path(tail), _CONFIG_FILE)),
            lambda: _from_folder(Path(tail), *_WEIGHTS_FILES),
        )
    if head == "hf-hub":
        return Checkpoint(
            _read_architecture(_from_hub(tail, _CONFIG_FILE)),
            lambda: _from_hub(tail, *_WEIGHTS_FILES),
        )
    if Path(tail or head).is_file():
        raise InputError(
            f"{tail or head} does not state its activation and preprocessing. Put it in a folder "
            f"as {_WEIGHTS_FILES[0]}, beside an {_CONFIG_FILE}, and use model=local-dir:FOLDER."
        )
    return _published(head.replace("/", "-"), tail)


def digest(weights: Path) -> str:
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _published(name: str, tag: str) -> Checkpoint:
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
    return Checkpoint(architecture, lambda: _from_hub(repository, *files))


def _from_hub(repository: str, *names: str) -> Path:
    """A cached copy needs no network, and does not change under a sweep when the hub's does."""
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


def _read_architecture(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())["model_cfg"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is not JSON with a 'model_cfg' object: {error}") from error
