"""The two ways in which a run ends badly on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """What the user gave can't be used. The message is all that they need; exit status 2."""


class RunError(RuntimeError):
    """Some planned work is not done. What finished is in the store; exit status 1."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Refuse a name, and offer the nearest known one or, if there are few, all of them."""
    by_lower_case = {option.lower(): option for option in known}
    if nearest := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        hint = f" Did you mean {by_lower_case[nearest[0]]!r}?"
    elif len(by_lower_case) <= 30:
        hint = f" Choose from: {', '.join(by_lower_case.values())}."
    else:
        hint = ""
    return InputError(f"Unknown {kind} {name!r}.{hint}")
