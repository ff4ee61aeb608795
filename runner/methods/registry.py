"""The package's methods, and users' own from their files."""

import sys
import traceback
from functools import cache
from types import ModuleType

from runner.errors import InputError
from runner.methods import (
    Method,
    afr,
    blind,
    dfr,
    erm,
    group_dro,
    jtt,
    leace,
    orth,
    ppa,
    prism,
    roboshot,
    visual_distiller,
    zero_shot,
)
from runner.store.keys import digest


def _methods_in(*modules: ModuleType) -> dict[str, Method]:
    """Those that each defines, and not those that it imports."""
    return {
        own.name: own
        for module in modules
        for own in vars(module).values()
        if isinstance(own, Method) and own.fit.__module__ == module.__name__
    }


METHODS = _methods_in(
    *(zero_shot, orth, roboshot, prism, erm, visual_distiller, jtt, afr, ppa, dfr, group_dro),
    *(leace, blind),
)


@cache
def load_plugin(source: str, file: str) -> dict[str, Method]:
    """A worker is sent the source, and never looks for the file."""
    module = ModuleType(f"clipskew_plugin_{digest(source)}")
    sys.modules[module.__name__] = module  # where a dataclass looks for it
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = [own for own in traceback.extract_tb(error.__traceback__) if own.filename == file]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"{file}{line}: {type(error).__name__}: {error}") from error
    if not (found := _methods_in(module)):
        raise InputError(f"{file} defines no method. Mark a function with @method(...).")
    return found
