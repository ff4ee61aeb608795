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
    label: Each[str] = ["auto"]
    group: str = "auto"
    seeds: Seeds = list(range(5))
    lr: Sweep[Annotated[float, Field(gt=0)]] = [0.01]
    epochs: Sweep[Annotated[Count, Field(le=100_000)]] = [20]
    batch_size: Sweep[Count] = [256]


class ReadingConfig(ProbeConfig):
    seeds: Seeds = [0]
    mode: Each[Literal["words", "paper"]] = ["words", "paper"]
    prompts: OnePromptSet = {}
    template: Sweep[Template] = ["a photo of a {}"]
    n_words: Annotated[Count, Field(le=32)] = 4
    eot: Each[Annotated[int, Field(ge=2)]] = list(range(6, 27))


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
    seeds: Seeds = list(range(10))
    method: Each[Literal["zero_shot", ProbeMethod]] = [
        "zero_shot",
        "erm_one_epoch",
        "erm",
        "reweighted",
    ]
    projection: Each[Annotated[str, AfterValidator(_projection)]] = ["auto"]
    n_vectors: Each[Count] | None = None
    refit: Sweep[bool] = [False]
    prompts: OnePromptSet = {}

    backgrounds: Location = ""
    irrelevant_images: Location = ""
    masks: Location = ""
    boxes: Location = ""
    bald: str = "bald"
    kinds: Kinds = {}
    stand_ins: Kinds = {}
    texts: dict[str, Annotated[str, Field(min_length=1)]] = {}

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
