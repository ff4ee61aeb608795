"""The words that a text tower gives an examination: to search with, and to name what it finds.

Shape suffixes: N images, D features, C classes, V terms.
"""

import re
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.core.classifier import product
from runner.datasets import english
from runner.errors import InputError

Encode = Callable[[Sequence[str]], Tensor]
"""Texts to unit vectors."""

WORD_PROMPT = "a photo of a {}"
_CLASS_PROMPTS = (WORD_PROMPT, "a photo of {}", "{}")
_PEOPLE_RANK = 40
"""An image shows people if a term for people is among this many that match it best."""


class Vocabulary:
    """The plain attribute terms, and then every noun and adjective that a picture can show.

    Args:
        encode: The model's text tower.
        words_VD: The vectors of `english.concepts()` in `WORD_PROMPT`, if they are at hand.
            Encoding them takes up to a minute.
    """

    def __init__(self, encode: Encode, words_VD: Tensor | None = None) -> None:
        terms, words = english.attribute_terms(), list(english.concepts())
        if words_VD is None:
            words_VD = encode([WORD_PROMPT.format(word) for word in words])
        self.encode = encode
        self.terms = [term.name for term in terms] + words
        self.vectors_VD = torch.cat([encode([term.prompt for term in terms]), words_VD.float()])
        self.mean_D = words_VD.float().mean(0)
        self.directions_VD = F.normalize(self.vectors_VD - self.mean_D)
        """Without the mean that all prompts share, so that only the term's own meaning is left."""
        self.is_plain_V = torch.arange(len(self.terms)) < len(terms)
        self.is_for_people_V = F.pad(
            torch.tensor([t.is_for_people for t in terms]), (0, len(words))
        )
        kinds = english.concepts().values()
        self.is_sensitive_V = F.pad(
            torch.tensor(["sensitive" in k for k in kinds]), (len(terms), 0)
        )

    def class_names(self, classes: Sequence[str]) -> Tensor | None:
        """C × D: the names' vectors, or None if they are codes such as `c0`, or too long."""
        names = [" ".join(name.replace("_", " ").split()) for name in classes]
        words = {" ".join(re.findall(r"[^\W\d]{2,}", name.casefold())) for name in names}
        if len(words) <= len(names) / 2:
            return None
        try:
            vectors = [self.encode([prompt.format(n) for n in names]) for prompt in _CLASS_PROMPTS]
        except InputError:
            return None
        return F.normalize(torch.stack(vectors).mean(0))

    def share_of_people(self, x_ND: Tensor) -> float:
        """The share of these images that seem to show a person, from at most 100 of them."""
        likeness_NV = product(x_ND[:: len(x_ND) // 100 + 1], self.vectors_VD)
        return float(
            self.is_for_people_V[likeness_NV.topk(_PEOPLE_RANK).indices].any(1).float().mean()
        )
