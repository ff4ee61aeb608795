"""The options of an audit."""

from typing import Annotated

from pydantic import AfterValidator, Field

from runner.config.images import CommandConfig

MAX_SUSPECTS = 8


def phrases_of(suspect: str) -> list[str]:
    return [" ".join(phrase.split()) for phrase in suspect.split(",") if phrase.strip()]


def _suspect(text: str) -> str:
    phrases = phrases_of(text)
    if not 2 <= len({own.casefold() for own in phrases}) == len(phrases) <= MAX_SUSPECTS:
        raise ValueError(f'give 2 to {MAX_SUSPECTS} different things, as in "ruler,no ruler".')
    return text


class AuditConfig(CommandConfig):
    label: str = "auto"
    group: list[str] = []
    suspect: list[Annotated[str, AfterValidator(_suspect)]] = []
    predictions: str = ""
    split_by: str = ""
    sample: Annotated[int, Field(ge=1)] | None = None
    seed: int = Field(0, ge=0, lt=2**63)
    overwrite: bool = False
    track: bool = False
