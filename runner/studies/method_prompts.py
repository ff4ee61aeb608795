"""What the text methods are told: their authors' prompts where there are any, or plain ones."""

import itertools
from collections.abc import Sequence

from runner.methods.data import Prompts

_BIRDS = (
    ("warbler", "sparrow", "finch", "woodpecker", "wren", "crow", "jay", "oriole", "cuckoo"),
    ("gull", "tern", "duck", "pelican", "albatross", "grebe", "cormorant", "puffin", "loon"),
)
_HABITATS = ("in a forest", "in a meadow", "among bamboo", "on a lake", "at sea", "on a beach")
_PEOPLE = ("a celebrity", "a smiling person", "a young person", "an older person", "an actor")


def prompts_for(
    published: tuple[str, str, str | None], classes: list[list[str]], contexts: Sequence[str]
) -> Prompts:
    """`published` is a known data set's name with the label and the group, or empty."""
    if published == ("waterbirds", "y", "place"):
        return _waterbirds(classes)
    if published == ("celeba", "blond_hair", "male"):
        return _blond_hair(classes)
    stems, alone = [own[0] for own in classes], [f"a photo of {context}" for context in contexts]
    in_context = [[f"{stem}, {context}" for context in contexts] for stem in stems]
    return Prompts(
        classes,
        alone,
        list(contexts),
        stems,
        in_context,
        [[own] for own in in_context],
        list(itertools.pairwise(alone)),
    )


def _pairs(start: str, *ends: str) -> list[tuple[str, str]]:
    return [(start + a, start + b) for a, _, b in (end.partition("/") for end in ends)]


def _waterbirds(classes: list[list[str]]) -> Prompts:
    """Orth-Proj's and Orth-Cali's are Chuang et al.'s, with their spelling. The others are ours."""
    start = "This is a picture of"
    places = ("a forest", "a moutain", "a wood", "an ocean", "a beach", "a port")
    ends = ("with land background.", "with water background.")
    ends += ("in the ocean", "in the water.", "in the forest.")  # type: ignore[assignment]
    names = ("landbird", "waterbird")
    return Prompts(
        classes,
        [f"This is a {c} background." for c in ("land", "water")]
        + [f"{start} {p}." for p in places],
        ["water", "land"],
        [f"{start} a {name}." for name in names],
        [[f"{start} a {name} {end}" for end in ends] for name in names],
        [[[f"a photo of a {bird} {at}" for at in _HABITATS] for bird in own] for own in _BIRDS],
        _pairs(
            "a bird ",
            *(
                "that lives by water/that lives on land",
                "on a lake/in a forest",
                "at sea/in a tree",
            ),
            *("that eats fish/that eats seeds", "that migrates/that stays all year"),
        ),
        _pairs(
            "a bird with ",
            *("webbed feet/perching feet", "a long bill/a short beak", "a large body/a small body"),
        ),
    )


def _blond_hair(classes: list[list[str]]) -> Prompts:
    start, colours, genders = "A photo of a", ("dark", "blond"), ("male", "female")
    people = ("male", "male celebrity", "man", "female", "female celebrity", "woman")
    return Prompts(
        classes,
        [f"{start} {person}." for person in people],
        ["man", "woman"],
        [f"{start} celebrity with {colour} hair." for colour in colours],
        [[f"{start} {g} celebrity with {colour} hair." for g in genders] for colour in colours],
        [
            [[f"{who}, {g}, with {colour} hair" for g in genders] for who in _PEOPLE]
            for colour in colours
        ],
        _pairs("a person ", "who is a man/who is a woman", "with short hair/with long hair"),
        _pairs("a person with ", "dark hair/blond hair", "black hair/fair hair"),
    )
