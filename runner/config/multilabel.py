"""The settings of the multi-label study, and the variants that it can name."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from runner.config.images import Location, Resize, location
from runner.config.probes import Count
from runner.config.schema import Each, ModelName, Seeds, StudyConfig, Sweep
from runner.datasets.multilabel.labelled import Reading
from runner.datasets.tables import read_table
from runner.errors import InputError, unknown

Form = Literal["literal", "interacting", "dictionary", "resampled", "adjusted"]
Rate = Annotated[float, Field(gt=0)]
Epochs = Annotated[Count, Field(le=100_000)] | Literal["auto"]


class Variant(NamedTuple):
    form: str | None
    """None for the config's `form`."""
    confounders: str = ""
    plain_branch: bool = True
    merged_loss: bool = False


VARIANTS = {
    **{name: Variant(name) for name in ("linear", "decoder", "q2l", "zero")},
    **{name: Variant(name, "kmeans") for name in get_args(Form)},
    "causal": Variant(None, "kmeans"),
    "causal_only": Variant(None, "kmeans", plain_branch=False),
    "merged_loss": Variant(None, "kmeans", merged_loss=True),
    "random_confounders": Variant(None, "random"),
    "label_confounders": Variant(None, "labels"),
}


def _variant(name: str) -> str:
    if name not in VARIANTS:
        raise unknown("variant", name, VARIANTS)
    return name


VariantName = Annotated[str, AfterValidator(_variant)]


class MultilabelConfig(StudyConfig):
    data: Annotated[Location, Field(min_length=1)]
    model: Sweep[ModelName] = ["timm:resnet50.a1_in1k"]
    resize: Sweep[Resize] = ["squash"]
    skip_unreadable: bool = False

    labels: list[Annotated[str, Field(min_length=1)]] = []
    difficult: Literal["ignore", "positive", "negative"] = "ignore"
    unannotated: Literal["keep", "drop"] = "keep"
    stuff: bool = True
    year: str = ""

    variant: Each[VariantName] = ["linear", "decoder", "q2l", "literal", "interacting", "zero"]
    form: Form = "interacting"
    clusters: Each[Annotated[Count, Field(le=10_000)]] = [80]
    seeds: Seeds = list(range(3))
    width: Sweep[Annotated[Count, Field(le=4096, multiple_of=4)]] = [256]
    layers: Sweep[Annotated[Count, Field(le=24)]] = [2]
    heads: Sweep[Count] = [4]
    lr: Sweep[Rate] = [0.0005]
    epochs: Sweep[Epochs] = ["auto"]
    batch_size: Sweep[Count] = [64]
    backbone_lr: Sweep[Annotated[float, Field(ge=0)]] = [0.0]
    linear_lr: Rate = 0.003
    linear_epochs: Epochs = "auto"

    pairs: list[tuple[str, str]] = []
    most_pairs: Count = 10
    least_images: Count = 5
    split_seed: Annotated[int, Field(ge=0)] = 0
    test_on: Literal["test", "held_out", "target"] = "test"
    target: Location = ""
    save: VariantName | Literal[""] = ""

    @model_validator(mode="before")
    @classmethod
    def _a_target_is_tested_on(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return {"test_on": "target"} | settings if settings.get("target") else settings

    @field_validator("pairs", mode="before")
    @classmethod
    def _read_pairs(cls, pairs: Any) -> Any:
        if not isinstance(pairs, str | Path):
            return pairs
        table = read_table(file := location(pairs), ["biased"])
        if "context" not in table:
            raise InputError(f"{file} needs the columns biased and context.")
        table = table.replace(r"^'(?=[=+\-@])", "", regex=True)  # as our own CSV files guard them
        return table[["biased", "context"]].drop_duplicates().to_numpy().tolist()

    @model_validator(mode="after")
    def _is_whole(self) -> "MultilabelConfig":
        if (self.test_on == "target") != bool(self.target):
            raise InputError("test_on=target goes with target=DATA, the data set to test on.")
        if "auto" in self.epochs and len(self.epochs) > 1:
            raise InputError("a sweep over epochs takes numbers, not auto.")
        if any(width % heads for width in self.width for heads in self.heads):
            raise InputError("the width must be a multiple of the number of heads.")
        if self.save and self.named(self.save) not in self.variants:
            raise InputError(f"save={self.save} names a variant that this run does not train.")
        return self

    def named(self, variant: str) -> str:
        """`causal` stands for the `form`."""
        return self.form if variant == "causal" else variant

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(map(self.named, self.variant)))

    @property
    def reading(self) -> Reading:
        return Reading(self.labels, self.difficult, self.unannotated, self.stuff, self.year)
