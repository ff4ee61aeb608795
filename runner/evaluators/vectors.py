"""Vectors in a worker's memory, kept from shard to shard."""

import torch
from torch import Tensor

from runner.store.features import VectorSource, gather
from runner.store.keys import digest

_BYTES_KEPT = 1 << 30

_kept: dict[tuple[str, str], Tensor] = {}


def load(source: VectorSource, device: str) -> Tensor:
    """All of them, in order. The tensor is shared, and must not be written to."""
    key = (digest(source.identity), device)
    vectors = _kept.pop(key, None)
    if vectors is None:
        vectors = torch.from_numpy(gather(source)).to(device)
    while _kept and vectors.nbytes + sum(old.nbytes for old in _kept.values()) > _BYTES_KEPT:
        del _kept[next(iter(_kept))]
    _kept[key] = vectors
    return vectors
