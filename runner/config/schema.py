"""What every study's config has, and the field types that studies share."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")

MAX_SEEDS = 100_000


def _as_list(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy and pandas values
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[T]) -> list[T]:
    if not values:
        raise ValueError("the list is empty")
    return list(dict.fromkeys(values))


_SWEPT = AfterValidator(_distinct)

Sweep = Annotated[list[T], BeforeValidator(_as_list), _SWEPT]
"""One value or a list of them. A run covers every combination of its swept fields."""

Each = Annotated[
    list[T], BeforeValidator(_as_list), AfterValidator(lambda values: _distinct(values))
]
"""Like a sweep, but the study lays these values out itself, so that their cells share work."""


def _seed_list(value: Any) -> Any:
    if not isinstance(value, int | str) or not str(value).strip().isdecimal():
        return value
    if not 1 <= int(value) <= MAX_SEEDS:
        raise ValueError(f"give how many, from 1 to {MAX_SEEDS:,}, or a list such as [0, 7].")
    return list(range(int(value)))


Seeds = Annotated[Each[Annotated[int, Field(ge=0, lt=2**63)]], BeforeValidator(_seed_list)]
"""A number N stands for the seeds 0 to N − 1."""


def _one_slot(template: str) -> str:
    if template.count("{}") != 1:
        raise ValueError(f"{template!r} needs exactly one {{}}, where the word goes.")
    return template


Template = Annotated[str, AfterValidator(_one_slot)]


class Written(str):
    """Text from a config file, which remembers the file's folder."""

    folder: Path


def user_path(value: str | Path, prefix: str = "") -> Path:
    """A path in a config file is relative to that file; any other, to the working directory."""
    folder = value.folder if isinstance(value, Written) else Path()
    return (folder / Path(str(value).removeprefix(prefix)).expanduser()).resolve()


def model_name(name: Any) -> Any:
    if isinstance(name, str) and name.startswith("local-dir:"):
        return f"local-dir:{user_path(name, 'local-dir:')}"
    return name


ModelName = Annotated[str, BeforeValidator(model_name)]


class StudyConfig(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, allow_inf_nan=False
    )

    model: Sweep[ModelName] = Field(
        ["ViT-B-32"], description="The encoder, by [its name](running.md#models)."
    )
    precision: Sweep[Literal["auto", "float32", "bfloat16"]] = Field(
        ["auto"],
        description="`auto` is bfloat16 on CUDA GPUs and x86 CPUs that have it natively, and "
        "float32 elsewhere. Images have [a stricter rule](data.md#embedding).",
    )

    # These say where and how the work runs, and are in no key.
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        "auto",
        description="On a cluster with an autoscaler, `cuda` asks for a GPU even if none is up "
        "yet.",
    )
    executor: Literal["auto", "ray", "inline"] = Field(
        "auto",
        description="`auto` is Ray, unless there is no cluster and only half a minute of work.",
    )
    gpus_per_trial: float = Field(
        1.0, ge=0.01, le=1, description="A fraction lets several workers share a GPU."
    )
    shard_seconds: float = Field(
        60.0, gt=0, description="About how often a worker stores its work."
    )
    stall_minutes: float = Field(
        30.0, gt=0, le=1e6, description="How long a run on Ray waits with nothing finishing."
    )

    def sweeps(self) -> dict[str, list[Any]]:
        """Each field that can be swept, with its values."""
        fields = type(self).model_fields
        return {name: getattr(self, name) for name in fields if _SWEPT in fields[name].metadata}

    def swept(self) -> list[str]:
        """The fields that have more than one value."""
        return [name for name, values in self.sweeps().items() if len(values) > 1]

    def name_of(self, combination: Mapping[str, Any]) -> str:
        return (
            ", ".join(f"{name}={combination[name]}" for name in self.swept() if name in combination)
            or "default"
        )

    def count_combinations(self) -> int:
        return math.prod(map(len, self.sweeps().values()))

    def combinations(self) -> Iterator[dict[str, Any]]:
        sweeps = self.sweeps()
        for values in itertools.product(*sweeps.values()):
            yield dict(zip(sweeps, values, strict=True))

    def resolved(self) -> dict[str, Any]:
        """Every setting as plain data, from which the same config can be made again."""
        single = {name: values[0] for name, values in self.sweeps().items() if len(values) == 1}
        return self.model_dump(mode="json") | single
