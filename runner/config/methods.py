"""The settings of `compare_methods`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from runner.config.images import ImageConfig, Location
from runner.config.probes import OnePromptSet
from runner.config.schema import Each, Seeds

Rule = Literal[
    "auto", "default", "own", "accuracy", "class_mean", "worst_class", "group_mean", "worst_group"
]


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class ComparisonConfig(ImageConfig):
    label: Each[str] = Field(
        ["auto"], description="The column of classes. A list compares on each."
    )
    group: str = Field("auto", description="The column that the groups are scored by, or `none`.")
    seeds: Seeds = Field(list(range(5)), description="How many, counted from 0, or a list of them.")
    method: Each[str] = Field(["all"], description="The methods to compare.")
    select: Each[Rule] = Field(["auto"], description="The rules that choose among candidates.")
    grid: dict[str, dict[str, Annotated[list[Any], BeforeValidator(_listed)]]] = Field(
        {}, description="Values in the place of a method's own, as in `{erm: {l2: [0.1, 1]}}`."
    )
    plugins: Annotated[list[Location], BeforeValidator(_listed)] = Field(
        [], description="Python files with methods of your own. They are run."
    )
    prompts: OnePromptSet = Field({}, description="Each class's prompts, or a file of them.")
    contexts: Annotated[list[Annotated[str, Field(min_length=1)]], BeforeValidator(_listed)] = (
        Field(
            [],
            description="The suspected contexts in words. By default, the group column's values.",
        )
    )
    backgrounds: Location = Field("", description="A folder of backgrounds, for VisualDistiller.")
    skew_validation: bool | Literal["auto"] = Field(
        "auto",
        description="Resample validation to the training skew for rows without group labels. "
        "`auto` does so for Waterbirds, whose published split is balanced.",
    )
