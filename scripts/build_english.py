"""Make the vocabulary in runner/datasets/english/ again.

    apt-get install scowl wordnet-base
    python scripts/build_english.py PROFANITY_LIST [WORD ...]

PROFANITY_LIST is `profanity_wordlist.txt` from the package better-profanity. Each WORD is blocked
too, and a word that was blocked before stays so.
"""

import re
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from open_clip.tokenizer import SimpleTokenizer

from runner.datasets.english import BLOCKED, CONCEPT_MARK, WORDS, fingerprint

SCOWL, WORDNET = Path("/usr/share/dict/scowl"), Path("/usr/share/wordnet")
EVERYDAY, LARGEST = 35, 50  # SCOWL's sizes. Past the first, only base forms are taken.

# WordNet's numbers for kinds of noun, for usage notes, and for kinds of person.
PERSON, CONCRETE = 18, {5, 6, 8, 13, 15, 17, 19, 20, 25, 27}
SLUR_OR_OBSCENITY, DISPARAGEMENT = {"06718862", "07124340"}, "06717170"
UNWELCOME = {"unwelcome_person", "bad_person", "simpleton", "unfortunate", "nonworker", "slave"}
INSULTING = re.compile(
    r"offensive|derogat|disparag|pejorat|vulgar|obscen|slang|contempt|insult|sexual|prostitut|"
    r"stupid|ugly|unattractive|promiscu|foolish|despic|disgust|repuls|immoral|worthless|insane|"
    r"mentally|\bfat\b|overweight|deform|inferior|unchaste|lewd|informal terms?|race|racial"
)
# The profanity list has these for their second meanings.
HARMLESS = set(
    [
        "cowgirl",
        "cowgirls",
        "dummy",
        "enlargement",
        "erect",
        "facial",
        "flange",
        "gay",
        "gays",
        "god",
        "hemp",
        "homey",
        "hookah",
        "hump",
        "humped",
        "kill",
        "knob",
        "lesbians",
        "loin",
        "loins",
        "murder",
        "nappy",
        "opium",
        "oral",
        "orally",
        "organ",
        "ovary",
        "ovum",
        "paddy",
        "pasty",
        "pawn",
        "pot",
        "potty",
        "revue",
        "rum",
        "sandbar",
        "screw",
        "seaman",
        "seamen",
        "slope",
        "sniper",
        "steamy",
        "strip",
        "stroke",
        "thrust",
        "tinkle",
        "vodka",
        "wad",
        "weed",
        "whiz",
        "womb",
        "woody",
        "arian",
        "drunk",
        "fat",
        "fats",
        "guido",
        "hiv",
        "jerry",
        "len",
        "maxi",
        "mick",
        "omg",
        "peter",
        "peters",
        "pollock",
        "tom",
        "toms",
        "wang",
        "willy",
    ]
)
# Fit for a caption, but not to describe a class. Most are things that are better known as insults.
UNKIND = set(
    [
        "airhead",
        "bore",
        "bum",
        "cheat",
        "chick",
        "crank",
        "creep",
        "crook",
        "crumb",
        "cur",
        "derelict",
        "dike",
        "dope",
        "drunk",
        "dumbbell",
        "dummy",
        "fat",
        "gay",
        "hag",
        "harpy",
        "hunk",
        "john",
        "knave",
        "knocker",
        "lame",
        "lesbian",
        "louse",
        "lump",
        "monster",
        "nag",
        "pansy",
        "pest",
        "pinhead",
        "predator",
        "puke",
        "punk",
        "snot",
        "sod",
        "stinker",
        "stud",
        "tart",
        "varmint",
        "vermin",
        "homely",
        "primitive",
        "terrorist",
        "dwarf",
        "dumb",
        "evil",
        "ghetto",
        "effeminate",
        "buxom",
        "seductive",
        "exotic",
        "tribal",
    ]
)


class Sense(NamedTuple):
    is_noun_or_adjective: bool
    kind: int
    lemmas: list[str]
    pointers: list[tuple[str, str, int]]
    """The relation, the other sense, and which lemma it is about: 0 for all."""
    gloss: str

    def notes(self, word: str) -> set[str]:
        about = (0, self.lemmas.index(word) + 1)
        return {to for kind, to, lemma in self.pointers if kind == ";u" and lemma in about}


@cache
def wordnet() -> dict[tuple[str, str], Sense]:
    senses = {}
    for part in ("noun", "adj", "verb", "adv"):
        for line in (WORDNET / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, _, gloss = line.partition(" | ")
                offset, kind, _, count, *rest = head.split()
                end = 2 * int(count, 16)
                lemmas = [lemma.partition("(")[0] for lemma in rest[:end:2]]
                starts = range(end + 1, end + 1 + 4 * int(rest[end]), 4)
                pointers = [(rest[i], rest[i + 1], int(rest[i + 3][:2], 16)) for i in starts]
                meaning = gloss.partition('"')[0]
                senses[part, offset] = Sense(
                    part in ("noun", "adj"), int(kind), lemmas, pointers, meaning
                )
    return senses


def is_unwelcome(sense: Sense) -> bool:
    above = (wordnet()["noun", to] for kind, to, _ in sense.pointers if kind == "@")
    return sense.lemmas[0] in UNWELCOME or any(map(is_unwelcome, above))


def insults(word: str, sense: Sense) -> bool:
    describes_people = sense.kind in (PERSON, 0)
    if DISPARAGEMENT in sense.notes(word) or (describes_people and INSULTING.search(sense.gloss)):
        return True
    return sense.kind == PERSON and is_unwelcome(sense)


def is_concept(word: str, senses: list[Sense]) -> bool:
    """An insult stays only if it also names a thing, as "pig" does. A slur never does."""
    if (
        len(word) < 3
        or word in UNKIND
        or "sex" in word
        or any(own.notes(word) & SLUR_OR_OBSCENITY for own in senses)
    ):
        return False
    senses = [own for own in senses if own.is_noun_or_adjective]
    names_a_thing = any(own.kind in CONCRETE for own in senses)
    return names_a_thing or (bool(senses) and not any(insults(word, own) for own in senses))


def scowl(most: int) -> set[str]:
    files = [*SCOWL.glob("english-words.*"), *SCOWL.glob("american-words.*")]
    listed = (file.read_text("utf-8").split() for file in files if int(file.suffix[1:]) <= most)
    return {word for own in listed for word in own if re.fullmatch("[a-z]+", word)}


def main(profanity: str, *more: str) -> None:
    senses = defaultdict(list)
    for sense in wordnet().values():
        for lemma in sense.lemmas:
            senses[lemma].append(sense)
    rude = SLUR_OR_OBSCENITY | {DISPARAGEMENT}
    bad = {word for word, own in senses.items() if all(s.notes(word) & rude for s in own)}
    bad |= {*Path(profanity).read_text().splitlines(), *more} - HARMLESS
    bad = {word.lower() for word in bad if word.isalpha()}
    everyday, known = scowl(EVERYDAY), scowl(LARGEST)
    bad |= {word + "s" for word in bad if word + "s" not in senses} - HARMLESS
    # A hashtag among the tokens may have one of them inside it.
    stems = [w for w in bad if len(w) > 3 and sum(other.startswith(w) for other in bad) > 8]
    tokens = {token[:-4] for token in SimpleTokenizer().encoder if token.endswith("</w>")}
    bad |= {token for token in tokens - scowl(60) if token.startswith(tuple(stems))}
    blocked = {*map(fingerprint, bad), *(BLOCKED.read_text().split() if BLOCKED.exists() else [])}

    kept = [w for w in sorted(everyday | (known & senses.keys())) if fingerprint(w) not in blocked]
    WORDS.write_text("".join(f"{w}{CONCEPT_MARK * is_concept(w, senses[w])}\n" for w in kept))
    BLOCKED.write_text("".join(f"{line}\n" for line in sorted(blocked)))


if __name__ == "__main__":
    main(*sys.argv[1:])
