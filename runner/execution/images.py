"""Some images, set against the store: which have a vector, and which must be read."""

from pathlib import Path

import numpy as np
import pandas as pd

from runner import locations
from runner.encoders.image import ImageEncoder
from runner.evaluators.embedding import VERSION, EmbeddingJob
from runner.store.features import StoredFeatures
from runner.store.keys import digest
from runner.store.shards import Indexes, Shelf


class ImageWork:
    """A file's stamp leads to its content's hash, and that to its vector. No image is read."""

    def __init__(
        self,
        images: pd.DataFrame,
        encoder: ImageEncoder,
        precision: str,
        store: str | Path,
        indexes: Indexes | None = None,
    ) -> None:
        self._encoder, self._precision, self._indexes = encoder, precision, indexes or Indexes()
        settings = digest([encoder.identity, precision, VERSION])
        self._features = Shelf.at(
            store, "features", "spatial" if encoder.grid else "pooled", settings
        )
        self._contents = Shelf.at(store, "contents")

        self._rows = images[[c for c in ("path", "mask", "box") if c in images]].reset_index(
            drop=True
        )
        parts = [
            column.tolist() if name == "box" else locations.stamps(column.tolist())
            for name, column in self._rows.items()
        ]
        self._rows["stamp"] = [digest(part) for part in zip(*parts, strict=True)]
        self.unreadable = {
            stamp: "missing" if part[0] is None else "its mask is missing"
            for stamp, *part in zip(self._rows["stamp"].tolist(), *parts, strict=True)
            if None in part
        }
        self.refresh()

    def refresh(self) -> None:
        """Read what the store holds now. The vectors are checked only when they are used."""
        contents = self._indexes.of(self._contents, _content_by_stamp)
        self._index = self._indexes.of(self._features, lambda shelf: shelf.index("precision"))
        self._rows["content"] = self._rows["stamp"].map(contents["content"]).astype("str")
        self._shards = self._rows["content"].map(self._index["shard"])

    def lost_shards(self) -> bool:
        """Whether any that hold these vectors have been set aside since."""
        return bool(set(self._shards.dropna().unique()) - self._features.sizes().keys())

    def describe_shelf(self) -> None:
        resize = {"longest": "pad", "squash": "squash"}.get(self._encoder.preprocess.mode, "crop")
        about = {"model": self._encoder.model, "precision": self._precision, "resize": resize}
        self._features.describe(about)

    def to_embed(self) -> pd.DataFrame:
        waiting = self._shards.isna() & ~self._rows["stamp"].isin(self.unreadable)
        return self._rows[waiting].drop_duplicates("stamp").fillna({"content": ""})

    def problems(self) -> pd.Series:
        """Why each unusable image is so, by its position."""
        return self._rows["stamp"].map(self.unreadable).dropna()

    def job(self) -> EmbeddingJob:
        stored = np.sort(np.array(self._index.index.tolist(), dtype="S32"))
        return EmbeddingJob(self._encoder, self._precision, self._features, self._contents, stored)

    def features(self) -> StoredFeatures:
        """An image not yet hashed is known by its stamp, so a dry run finds no result for it."""
        keys = self._rows["content"].fillna(self._rows["stamp"])
        used = keys.map(self._index["precision"]).dropna().unique()
        rows = pd.DataFrame({"key": keys, "shard": self._shards.astype("category")})
        return StoredFeatures(self._features, rows, "; ".join(sorted(used)))


def _content_by_stamp(shelf: Shelf) -> pd.DataFrame:
    return shelf.read().reindex(columns=["key", "content"]).set_index("key")
