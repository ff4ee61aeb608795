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
    data: Annotated[Location, Field(min_length=1)] = Field(
        description="[VOC, COCO or a table](multilabel.md#data)."
    )
    model: Sweep[ModelName] = Field(
        ["timm:resnet50.a1_in1k"],
        description="[Any image tower](running.md#models). The features are its last layer's, at "
        "each position.",
    )
    resize: Sweep[Resize] = Field(
        ["squash"], description="`crop` would cut off objects that the labels still name."
    )
    skip_unreadable: bool = Field(
        False, description="Leave out images that can't be read, and count them."
    )

    labels: list[Annotated[str, Field(min_length=1)]] = Field(
        [], description="For VOC and tables: every label, up to 1,000. By default, the data's own."
    )
    difficult: Literal["ignore", "positive", "negative"] = Field(
        "ignore", description="A VOC label whose objects are all difficult."
    )
    unannotated: Literal["keep", "drop"] = Field("keep", description="COCO images with no label.")
    stuff: bool = Field(True, description="Use COCO-Stuff's 91 labels, less `other`.")
    year: str = Field("", description="Needed if the folder holds several.")

    variant: Each[VariantName] = Field(
        ["linear", "decoder", "q2l", "literal", "interacting", "zero"],
        description="[The models](multilabel.md#the-model) to train.",
    )
    form: Form = Field(
        "interacting", description="The causal branch of `causal` and of its ablations."
    )
    clusters: Each[Annotated[Count, Field(le=10_000)]] = Field(
        [80], description="How many confounders."
    )
    seeds: Seeds = Field(list(range(3)), description="How many, counted from 0, or a list of them.")
    width: Sweep[Annotated[Count, Field(le=4096, multiple_of=4)]] = Field(
        [256], description="Of the decoder. A multiple of 4, and of `heads`."
    )
    layers: Sweep[Annotated[Count, Field(le=24)]] = Field([2], description="The decoder's layers.")
    heads: Sweep[Count] = Field([4], description="The decoder's attention heads.")
    lr: Sweep[Rate] = Field([0.0005], description="AdamW's highest rate.")
    epochs: Sweep[Epochs] = Field(
        ["auto"], description="`auto` is 4, or on small data as many as make 250 steps."
    )
    batch_size: Sweep[Count] = Field([64], description="Images in a step.")
    backbone_lr: Sweep[Annotated[float, Field(ge=0)]] = Field(
        [0.0], description="Above 0, the backbone is fine-tuned from the images."
    )
    linear_lr: Rate = Field(0.003, description="The frozen baseline's rate.")
    linear_epochs: Epochs = Field(
        "auto", description="The frozen baseline's. `auto` is 30, or as many as make 1,500 steps."
    )

    pairs: list[tuple[str, str]] = Field(
        [], description="Your own pairs, or a table with the columns `biased` and `context`."
    )
    most_pairs: Count = Field(10, description="How many of the most biased labels are scored.")
    least_images: Count = Field(
        5, description="The fewest images that a pair needs, with its context and without."
    )
    split_seed: Annotated[int, Field(ge=0)] = Field(
        0, description="Decides which fifth of the training images is held out."
    )
    test_on: Literal["test", "held_out", "target"] = Field(
        "test",
        description="`held_out` trains on four fifths of the training images and scores the rest,"
        " for choosing settings.",
    )
    target: Location = Field(
        "",
        description="Another data set, whose test images are scored on the labels that both have.",
    )
    save: VariantName | Literal[""] = Field(
        "", description="The variant to [save](multilabel.md#the-saved-model)."
    )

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
