"""Things that can differ between pictures without being what they are pictures of.

Raise the version of the method `blind` when you change them.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    template: str
    phrases: list[str]
    plain: str = ""
    """What a picture is called that has none of them."""

    @property
    def names(self) -> list[str]:
        return self.phrases + [self.plain] * bool(self.plain)

    @property
    def prompts(self) -> list[str]:
        return [self.template.format(p) for p in self.phrases] + ["a photo"] * bool(self.plain)


def _kind(template: str, phrases: str, plain: str = "") -> Kind:
    return Kind(template, [" ".join(phrase.split()) for phrase in phrases.split(",")], plain)


KINDS = {
    "background": _kind(
        "a photo of a {}",
        """airport, alley, bakery, bamboo forest, bar, barn, bathroom, beach, bedroom, bridge,
        canyon, cave, church, city street, classroom, cliff, coast, construction site, corridor,
        courtyard, desert, dock, dunes, factory, farm, field, forest, garage, garden, glacier,
        grassland, gym, harbour, highway, hills, hospital, island, jungle, kitchen, laboratory,
        lake, lawn, library, living room, market, marsh, meadow, mountain, museum, ocean, office,
        orchard, park, parking lot, pasture, playground, pond, railway, restaurant, river, road,
        rocks, rooftop, ruins, savanna, shop, sky, snowfield, stadium, stage, swamp, swimming pool,
        valley, village, warehouse, waterfall, woods, workshop""",
    ),
    "apparent gender": _kind(
        "a photo of a {}", "man, woman, male person, female person, boy, girl, gentleman, lady"
    ),
    "apparent age": _kind(
        "a photo of {}",
        """a child, a teenager, a young adult, a young person, a middle-aged person, an old person,
        an elderly person""",
    ),
    "lighting": _kind(
        "a photo taken {}",
        """at night, by day, at sunset, in bright sunlight, in the shade, in the dark, with a flash,
        in fog, in the rain, in the snow, in winter, in summer, in autumn, indoors, outdoors""",
    ),
    "style": _kind(
        "{}",
        """a photo, a drawing, a painting, a cartoon, a sketch, a 3D render, a screenshot, a scan,
        a black and white photo, a colour photo, an old photo, a studio photo""",
    ),
    "picture quality": _kind(
        "a {} photo",
        """sharp, blurry, out of focus, noisy, pixelated, low resolution, high resolution,
        overexposed, underexposed""",
    ),
    "mark": _kind(
        "a photo with {}",
        """a watermark, a logo, text on it, a caption, a date stamp, a sticker, a border, a ruler,
        an arrow, a square in the corner, a circle drawn on it, pen marks""",
        "no mark",
    ),
    "tint": _kind(
        "a photo with a {}",
        """red tint, orange tint, yellow tint, green tint, blue tint, purple tint, pink tint,
        sepia tint""",
        "no tint",
    ),
}

PEOPLE = _kind("a photo of a {}", "person, face, man, woman, child, celebrity, portrait")
THINGS = _kind(
    "a photo of a {}",
    """bird, dog, cat, horse, cow, sheep, wild animal, pet, rodent, reptile, fish, insect, flower,
    leaf, fruit, vegetable, dish of food, drink, car, truck, bicycle, motorbike, airplane, boat,
    train, chair, table, lamp, bottle, shoe, bag, garment, watch, toy, tool, machine, phone,
    computer, musical instrument, book, package, product, document, medical scan, skin lesion""",
)
