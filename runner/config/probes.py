"""The settings of the studies that train probes, and the projections that they can name."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from runner.config.images import ImageConfig, Location, Prompts, read_prompts
from runner.config.schema import Each, Seeds, Sweep, Template
from runner.datasets.tables import column_name
from runner.errors import InputError, unknown

Count = Annotated[int, Field(ge=1)]
OnePromptSet = Annotated[Prompts, BeforeValidator(read_prompts)]
ProbeMethod = Literal["erm_one_epoch", "erm", "reweighted"]


class ProbeConfig(ImageConfig):
    label: Each[str] = Field(
        ["auto"],
        description="One column of classes or a list, or [`table3` or "
        "`all`](probes.md#the-probes).",
    )
    group: str = Field(
        "auto",
        description="The column that splits each class into groups, or `none`. `auto` is the "
        "data's own.",
    )
    seeds: Seeds = Field(list(range(5)), description="How many, counted from 0, or a list of them.")
    lr: Sweep[Annotated[float, Field(gt=0)]] = Field(
        [0.01], description="Adam's first rate, for a probe."
    )
    epochs: Sweep[Annotated[Count, Field(le=100_000)]] = Field(
        [20], description="How long a probe trains."
    )
    batch_size: Sweep[Count] = Field([256], description="Images in a probe's step.")


class ReadingConfig(ProbeConfig):
    seeds: Seeds = Field(
        [0],
        description="The probes'. The prompt file, the explanation and the paper's texts are the "
        "first's.",
    )
    mode: Each[Literal["words", "paper"]] = Field(
        ["words", "paper"], description="Our method, the paper's, or both."
    )
    prompts: OnePromptSet = Field(
        {},
        description="What each class is called, by default its name. It steers the words, and is "
        "the paper's initial text.",
    )
    template: Sweep[Template] = Field(
        ["a photo of a {}"], description="Each word goes in it as is."
    )
    n_words: Annotated[Count, Field(le=32)] = Field(
        4, description="The most for a class. Every smaller number is scored too."
    )
    eot: Each[Annotated[int, Field(ge=2)]] = Field(
        list(range(6, 27)), description="The paper's end-of-text indices."
    )


class Source(NamedTuple):
    """Where a projection's background vectors come from."""

    material: Literal["text", "scenes", "faces", "irrelevant"]
    pool: str
    """`group` and `subclass` have a pool for each value of that column. Any other is one pool."""
    use: Literal["own", "others", "all"] = "all"
    """Which of the pools are projected out of an image. All but `all` need its own value."""
    counts: tuple[int, ...] = (1,)
    """The paper's numbers of vectors from each pool."""


SOURCES = {
    "irrelevant_text": Source("text", "irrelevant"),
    "opposite_text": Source("text", "group", "others"),
    "class_text": Source("text", "group", "own"),
    "subclass_text": Source("text", "subclass", "own"),
    "irrelevant_image": Source("irrelevant", "irrelevant"),
    "places": Source("scenes", "places", counts=(1, 3, 10)),
    "nature": Source("scenes", "nature", counts=(1, 3, 10, 20)),
    "class_images": Source("scenes", "group", "own", (1, 3, 10)),
    "subclass_images": Source("scenes", "subclass", "own", (1, 3, 10)),
    "bald_opposite": Source("faces", "group", "others"),
    "bald_both": Source("faces", "group"),
    "bald_same": Source("faces", "group", "own"),
}
PROJECTIONS = ("none", *SOURCES, "own_background", "background_removed")

# Those of Table 2, and of Tables 4 and 5. Other data gets all that it allows.
PAPERS_PROJECTIONS = {
    "waterbirds": (
        *("none", "class_text", "subclass_text", "places", "nature", "class_images"),
        *("subclass_images", "own_background", "background_removed"),
    ),
    "celeba": (
        *("none", "irrelevant_text", "opposite_text", "class_text", "irrelevant_image"),
        *("bald_opposite", "bald_both", "bald_same"),
    ),
}

_LAND, _WATER = ["forest_broadleaf", "bamboo_forest"], ["ocean", "lake_natural"]
_DEFAULTS: dict[str, dict[str, Any]] = {
    "kinds": {"land": _LAND, "water": _WATER, "nature": _LAND + _WATER, "places": ["any_place"]},
    "stand_ins": {
        "forest_broadleaf": ["forest"],
        "ocean": ["sea"],
        "lake_natural": ["lake", "river"],
    },
    "texts": {
        "land": "a photo of land",
        "water": "a photo of waterbody",
        "lake_natural": "a photo of lake",
        "forest_broadleaf": "a photo of forest",
        "female": "a photo of a female celebrity",
        "male": "a photo of a male celebrity",
        "irrelevant": "98sa7dyf978yre487fyhs9uihf",
    },
}


def _projection(name: str) -> str:
    if name not in (*PROJECTIONS, "auto", "all"):
        raise unknown("projection", name, PROJECTIONS)
    return name


Kinds = dict[str, Each[Annotated[str, AfterValidator(column_name)]]]


class DistillerConfig(ProbeConfig):
    seeds: Seeds = Field(
        list(range(10)), description="How many, counted from 0, or a list of them."
    )
    method: Each[Literal["zero_shot", ProbeMethod]] = Field(
        ["zero_shot", "erm_one_epoch", "erm", "reweighted"],
        description="The heads: prompts, or [a probe](probes.md#the-probes).",
    )
    projection: Each[Annotated[str, AfterValidator(_projection)]] = Field(
        ["auto"],
        description="[What to project out](probes.md#visual_distiller). `auto` is the paper's for"
        " the data, or else `all`.",
    )
    n_vectors: Each[Count] | None = Field(
        None, description="How many images to draw from each pool. By default, the paper's numbers."
    )
    refit: Sweep[bool] = Field([False], description="Train each probe on projected vectors too.")
    prompts: OnePromptSet = Field(
        {}, description="The zero-shot head's [prompts](zero-shot.md#zero_shot)."
    )

    backgrounds: Location = Field(
        "",
        description="A folder with a subfolder for each kind of scene, or a table whose `label` "
        "is the kind.",
    )
    irrelevant_images: Location = Field("", description="Any data that shows something else.")
    masks: Location = Field(
        "", description="A folder with [a mask](zero-shot.md#background_removal) for each image."
    )
    boxes: Location = Field(
        "", description="A table with [a box](zero-shot.md#background_removal) for each image."
    )
    bald: str = Field("bald", description="The column that marks images without the object.")
    kinds: Kinds = Field(
        {}, description="The kinds that make up a pool, as in `'kinds.water=[ocean, pond]'`."
    )
    stand_ins: Kinds = Field(
        {}, description="For a kind that is absent, others to try, as in `'stand_ins.ocean=[sea]'`."
    )
    texts: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        {}, description="The text for a group value or a kind, as in `'texts.land=a field'`."
    )

    @field_validator("n_vectors", mode="before")
    @classmethod
    def _auto_is_the_papers(cls, counts: Any) -> Any:
        return None if isinstance(counts, str) and counts in ("auto", "null") else counts

    @field_validator("kinds", "stand_ins", "texts")
    @classmethod
    def _over_defaults(cls, given: dict[str, Any], info: Any) -> dict[str, Any]:
        return _DEFAULTS[info.field_name] | {column_name(k): v for k, v in given.items()}

    @model_validator(mode="after")
    def _has_one_outline(self) -> "DistillerConfig":
        if self.masks and self.boxes:
            raise InputError("give masks=FOLDER or boxes=TABLE, not both.")
        return self
