"""Small changes to a text, which is a tuple of pieces."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Text = tuple[str, ...]

# A vector says little about these, so no direction suggests them. They are tried everywhere.
ARTICLES = ("a ", "the ")
COMMON_LINKS = ("in ", "on ", "of ", "with ", "and ")
OTHER_LINKS = tuple(
    f"{word} "
    for word in "at an to by for from is are his her their its over under near into through "  # noqa: SIM905
    "behind up down 's . ,".split()
)
OPENERS = (("photo ", "of "), ("picture ", "of "), ("image ", "of "))
LINKS = frozenset((*ARTICLES, *COMMON_LINKS, *OTHER_LINKS))


class Edit(NamedTuple):
    start: int
    end: int
    new: Text


def edited(text: Text, *edits: Edit) -> Text:
    """The edits do not overlap."""
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def deletions(text: Text) -> list[Edit]:
    return [Edit(i, i + 1, ()) for i in range(len(text))]


def insertions(text: Text, pieces: Iterable[str]) -> list[Edit]:
    return [Edit(i, i, (piece,)) for piece in pieces for i in range(len(text) + 1)]


def replacements(places: Iterable[int], pieces: Sequence[str], length: int = 1) -> list[Edit]:
    return [Edit(i, i + length, (piece,)) for i in places for piece in pieces]


def exchanges(text: Text, longest: int) -> list[Edit]:
    """Two neighbouring runs change places, if they are short or are the whole text."""
    return [
        Edit(i, k, text[j:k] + text[i:j])
        for i, j, k in itertools.combinations(range(len(text) + 1), 3)
        if k - i <= longest or k - i == len(text)
    ]


def linked_articles(text: Text) -> list[Edit]:
    phrases = list(itertools.product((*COMMON_LINKS, OTHER_LINKS[0]), ARTICLES))
    return [Edit(i, i, phrase) for phrase in phrases for i in range(1, len(text))]


def openers(text: Text) -> list[Edit]:
    """Such as "a photo of a", whose words change a vector too little to be found one by one."""
    return [
        Edit(0, cut, (*before, *opener, *after))
        for opener in OPENERS
        for before in ((), ("an " if opener[0][0] == "i" else "a ",))
        for cut, after in ((0, ()), (0, ("a ",)), (min(1, len(text)), ("a ",)))
    ]


def gist(text: Text) -> frozenset[str]:
    return frozenset(piece for piece in text if piece not in LINKS and piece[:-1].isalpha())


def together(edits: Sequence[Edit], count: int) -> Iterator[tuple[Edit, ...]]:
    """Each choice of `count` that neither overlap nor write the same thing twice."""
    for chosen in itertools.combinations(sorted(edits), count):
        apart = all(a.end <= b.start for a, b in itertools.pairwise(chosen))
        if apart and len({edit.new for edit in chosen}) == count:
            yield chosen
