"""Kinds of scene, as folders name them."""

from runner.datasets.manifest import SPLIT_NAMES
from runner.datasets.tables import column_name


def kind_of(path: str) -> str:
    """The folders above an image, as one word. Places' `l/lake/natural` is `lake_natural`."""
    folders = path.replace("\\", "/").split("/")[:-1]
    if len(folders) > 1 and folders[0].lower() in SPLIT_NAMES:
        del folders[0]
    if len(folders) > 1 and folders[0] == folders[1][:1]:
        del folders[0]
    return column_name("_".join(folders))
