"""RoboShot: "Zero-Shot Robustification of Zero-Shot Models" (Adila et al. 2024)."""

from collections.abc import Sequence

from torch import Tensor

from runner.core.projection import basis_of, project_out
from runner.methods import Data, Linear, NotApplicable, method


@method(
    "none",
    {"insights": ["both", "harmful", "helpful"]},
    needs=["prompts", "contexts"],
    deterministic=True,
)
def roboshot(data: Data, insights: str) -> Linear:
    """Takes harmful differences out of an image, and doubles helpful ones.

    Both maps are symmetric, so the prompts take them instead, in the other order.
    """

    def basis(pairs: Sequence[tuple[str, str]]) -> Tensor:
        first, second = zip(*pairs, strict=True)
        return basis_of(data.encode(first) - data.encode(second))

    weight_CD = data.ensembles(data.prompts.classes)
    if insights != "harmful":
        if not data.prompts.helpful:
            raise NotApplicable("it has no helpful phrases for these classes")
        weight_CD = 2 * weight_CD - project_out(weight_CD, basis(data.prompts.helpful))
    if insights != "helpful":
        weight_CD = project_out(weight_CD, basis(data.prompts.harmful))
    return Linear.of(weight_CD)
