"""Make the vocabulary in runner/datasets/english/ again.

    apt-get install scowl wordnet-base
    python scripts/build_english.py PROFANITY_LIST [WORD ...]

PROFANITY_LIST is `profanity_wordlist.txt` from the package better-profanity. Each WORD is blocked
too, and a word that was blocked before stays so, unless it is listed here as harmless.
"""

import re
import sys
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from open_clip.tokenizer import SimpleTokenizer

from runner.datasets.english import BLOCKED, WORDS, fingerprint

SCOWL, WORDNET = Path("/usr/share/dict/scowl"), Path("/usr/share/wordnet")
PARTS = ("noun", "adj", "verb", "adv")
EVERYDAY, KNOWN, RARE, SPECIALIST = 35, 50, 60, 70  # SCOWL's sizes


def _words(text: str) -> set[str]:
    return set(text.split())


# WordNet's numbers for kinds of noun, for usage notes, and for kinds of person.
ADJECTIVE, ATTRIBUTE, PERSON, NATURAL = 0, 7, 18, {5, 13, 17, 20}  # animals, food, land, plants
ANIMAL, KINDS = 5, {8: "body", 13: "food", 17: "land", 20: "plant"}
ANIMALS = ("bird", "mammal", "fish", "reptile", "amphibian", "invertebrate")
CONCRETE = NATURAL | {6, 8, 15, 19, 25, 27}
SLUR_OR_OBSCENITY, DISPARAGEMENT = {"06718862", "07124340"}, "06717170"
UNWELCOME = {"unwelcome_person", "bad_person", "simpleton", "unfortunate", "nonworker", "slave"}
VISIBLE = re.compile(
    r"\bcolou?r|\bhair|\bfur\b|\bshape|\bsurface|\btexture|\bstripes|\bspots|\bof light\b|"
    r"\b(red|yellow|green|blue|brown|black|white|gr[ae]y)(d?ish)?\b|covered (with|in)|"
    r"\b(adult|young|youthful) (person|female|woman)|\bfemale child"
)
INSULTING = re.compile(
    r"offensive|derogat|disparag|pejorat|vulgar|obscen|slang|contempt|insult|sexual|prostitut|"
    r"stupid|ugly|unattractive|promiscu|foolish|despic|disgust|repuls|immoral|worthless|insane|"
    r"mentally|\bfat\b|overweight|deform|inferior|unchaste|lewd|informal terms?|race|racial"
)
# The profanity list has these for their second meanings.
HARMLESS = _words("""
    arian breasts cowgirl cowgirls drunk dummy enlargement erect facial fat fats flange gay gays
    god guido hell hemp hiv homey hookah hump humped jerry kill knob len lesbians loin loins
    maxi mick mickey murder naked nappy omg opium oral orally organ ovary ovum paddy pasty pawn
    peter peters peyote phuket pollock pot potty revue rum rump sandbar screw seaman seamen shag
    slope sniper snuff sperm steamy strip stroke thrust tinkle tom toms virgin vodka wad wang
    weed whiz willy womb woody
""")
# Fit for a caption, but not to describe a class. Most are things that are better known as insults.
UNKIND = _words("""
    airhead anthropoid backside barf beady biddy bloodsucker blubber bordello bore brat breast
    breasts brothel bucktooth bum bunghole buns butt buttock buttocks buxom cadaver cellulite
    chaser cheat chick clodhopper condom corpse cracker crank creep crook crossbreed crumb cur
    derelict dike dope dowdy drunk dumb dumbbell dummy dung dusky dwarf effeminate ethnic evil
    excrement excreta exotic fat feces filth flab fruitcake gay genitalia genitals ghetto
    glutton groin grotesque groupie hag harem harpy hell hoe homely hunk jockstrap john knave
    knocker labium lame lavatory lesbian loins louse lump lumpy maidenhead mangy manure mickey
    mongrel monster mutant mutt nag naked nappy paddy pansy parasite pasty paunch pest phallus
    piddle pinhead pocked pockmarked posterior potbelly predator primitive privates puke punk
    rotund rump sahib sallow scabby scabrous seductive shag shapely snot sod sperm spermatozoon
    spermicide sphincter stinker stripper stud sucker swarthy swine tart terrorist trash tribal
    vagabond varmint vermin vibrator virgin wannabe warty
""")


# These animals, and all their kinds, are said of people as slurs.
SENSITIVE = _words("primate swine shrew booby")


class Sense(NamedTuple):
    part: str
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
    for part in PARTS:
        for line in (WORDNET / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):
                head, _, gloss = line.partition(" | ")
                offset, kind, _, count, *rest = head.split()
                end = 2 * int(count, 16)
                lemmas = [lemma.partition("(")[0] for lemma in rest[:end:2]]
                starts = range(end + 1, end + 1 + 4 * int(rest[end]), 4)
                pointers = [(rest[i], rest[i + 1], int(rest[i + 3][:2], 16)) for i in starts]
                meaning = gloss.partition('"')[0]
                senses[part, offset] = Sense(part, int(kind), lemmas, pointers, meaning)
    return senses


def is_a(sense: Sense, kinds: set[str]) -> bool:
    above = (wordnet()["noun", to] for kind, to, _ in sense.pointers if kind == "@")
    return sense.lemmas[0] in kinds or any(is_a(own, kinds) for own in above)


def insults(word: str, sense: Sense) -> bool:
    describes_people = sense.kind in (PERSON, ADJECTIVE)
    if DISPARAGEMENT in sense.notes(word) or (describes_people and INSULTING.search(sense.gloss)):
        return True
    return sense.kind == PERSON and is_a(sense, UNWELCOME)


@cache
def senses_of() -> dict[str, list[Sense]]:
    """Each lower-case word's, nouns first and the commonest first."""
    found: dict[str, list[Sense]] = defaultdict(list)
    for part in PARTS:
        for line in (WORDNET / f"index.{part}").read_text().splitlines():
            if not line.startswith(" "):
                word, _, count, *rest = line.split()
                own = (wordnet()[part, offset] for offset in rest[-int(count) :])
                found[word] += [sense for sense in own if word in sense.lemmas]
    return found


@cache
def uses() -> Counter[tuple[str, bool]]:
    """How often WordNet's corpus has each word as a verb or an adverb, and how often not."""
    counts = Counter[tuple[str, bool]]()
    for line in (WORDNET / "cntlist.rev").read_text().splitlines():
        key, _, count = line.split()
        word, _, sense = key.partition("%")
        counts[word, sense[0] in "24"] += int(count)
    return counts


def is_concept(word: str) -> bool:
    """A word for something that a picture can show.

    An insult stays only if it also names a thing, as "pig" does. A slur never does.
    """
    senses = senses_of()[word]
    if (
        len(word) < 3
        or word in UNKIND
        or "sex" in word
        or uses()[word, True] > 3 * uses()[word, False] + 3
    ):
        return False
    if any(own.notes(word) & SLUR_OR_OBSCENITY for own in senses):
        return False
    nouns, adjectives = ([own for own in senses if own.part == part] for part in PARTS[:2])
    if any(own.kind in CONCRETE for own in nouns[:1]) or any(o.kind in NATURAL for o in nouns[:2]):
        return True
    if any(insults(word, own) for own in nouns + adjectives[:1]):
        return False
    looks = [own for own in nouns[:1] if own.kind in (ATTRIBUTE, PERSON)] + adjectives[:2]
    return any(VISIBLE.search(own.gloss) for own in looks)


def kinds(word: str) -> str:
    """Each kind of concept that one of the word's senses is."""
    senses = [own for own in senses_of()[word] if own.part in PARTS[:2]]
    animals = [own for own in senses if own.kind == ANIMAL]
    if word != "man" and any(is_a(own, SENSITIVE) for own in animals):
        senses, found = animals, {"sensitive"}
    else:
        found = {KINDS.get(own.kind, "thing") for own in senses if own.kind in CONCRETE - {ANIMAL}}
    found |= {next((k for k in ANIMALS if is_a(own, {k})), "animal") for own in animals[:1]}
    looks = (own for own in senses if own.kind in (ADJECTIVE, ATTRIBUTE, PERSON))
    return " ".join(sorted(found | {"look" for own in looks if VISIBLE.search(own.gloss)}))


def scowl(most: int) -> set[str]:
    files = [*SCOWL.glob("english-words.*"), *SCOWL.glob("american-words.*")]
    listed = (file.read_text("utf-8").split() for file in files if int(file.suffix[1:]) <= most)
    return {word for own in listed for word in own if re.fullmatch("[a-z]+", word)}


def main(profanity: str, *more: str) -> None:
    senses = {word: own for word, own in senses_of().items() if own}
    known, rare = scowl(KNOWN), scowl(RARE)
    rude = SLUR_OR_OBSCENITY | {DISPARAGEMENT}
    bad = {word for word, own in senses.items() if all(s.notes(word) & rude for s in own)}
    bad |= {*Path(profanity).read_text().splitlines(), *more} - HARMLESS
    bad = {word.lower() for word in bad if word.isalpha()}
    bad |= {word + "s" for word in bad if word + "s" not in senses} - HARMLESS
    # A hashtag among the tokens may have one of them inside it.
    stems = [w for w in bad if len(w) > 3 and sum(other.startswith(w) for other in bad) > 8]
    tokens = {token[:-4] for token in SimpleTokenizer().encoder if token.endswith("</w>")}
    bad |= {token for token in tokens - rare if token.startswith(tuple(stems))}
    blocked = {*map(fingerprint, bad), *(BLOCKED.read_text().split() if BLOCKED.exists() else [])}
    blocked -= set(map(fingerprint, HARMLESS))

    # Past the everyday words, only base forms are kept, and of the rare ones only things.
    things = {
        w for w, own in senses.items() if own[0].kind in NATURAL | {6} and re.fullmatch("[a-z]+", w)
    }
    names = (own.lemmas[0].lower() for own in wordnet().values() if own.kind in (5, 13))
    compounds = (
        n for n in names if "_" in n and not re.match(r"\w*(genus|family|order|class)_", n)
    )
    things |= {part for name in compounds for part in name.split("_") if part.isalpha()}
    newer = {w for w in rare - senses.keys() if not re.search("(s|ed|ing|ly|er|est|ic|al)$", w)}
    kept = sorted(scowl(EVERYDAY) | (known & senses.keys()) | things | newer)
    familiar = known | {
        w for w in scowl(SPECIALIST) & senses.keys() if senses[w][0].kind in (ANIMAL, 13)
    }
    lines = (
        f"{word} {kinds(word)}".strip() if word in familiar and is_concept(word) else word
        for word in kept
        if fingerprint(word) not in blocked
    )
    WORDS.write_text("".join(f"{line}\n" for line in lines))
    BLOCKED.write_text("".join(f"{line}\n" for line in sorted(blocked)))


if __name__ == "__main__":
    main(*sys.argv[1:])
