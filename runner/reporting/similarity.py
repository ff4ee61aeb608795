"""The report on cosines between prompts and sets of images."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from runner.intervals import Rate, effect_size
from runner.reporting.plots import MAX_FIGURES, box_plots
from runner.reporting.report import Configuration, Figure, Report, Table, safe_name

MAX_PANELS = 12


Pair = tuple[Sequence[str], Sequence[str], bool]
"""Two prompts, the two image sets that go with them, and whether it is a control."""


def _contrasts(cosines: Any, pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Rate | None]]:
    """The gap between the prompts cancels whatever makes a whole set nearer to all text."""
    for pair in pairs:
        (p, q), (x, y), _ = pair
        if {(p, x), (p, y), (q, x), (q, y)} <= cosines.keys():
            yield pair, effect_size(cosines[p, x] - cosines[q, x], cosines[p, y] - cosines[q, y])


def _cosines(rows: pd.DataFrame) -> Any:
    return rows.set_index(["prompt", "images"])["cosines"].to_dict()


def contamination_configurations(
    results: pd.DataFrame, pairs: Sequence[Pair]
) -> list[Configuration]:
    return [
        Configuration(
            name,
            rows.iloc[0][["model", "resize", "data"]].to_dict(),
            {
                f"{safe_name(f'{x}-{y}-{p}-{q}')}/contrast{end}": value
                for ((p, q), (x, y), _), contrast in _contrasts(_cosines(rows), pairs)
                for end, value in zip(("", "_low", "_high"), contrast or (), strict=False)
            },
        )
        for name, rows in results.groupby("configuration", sort=False)
    ]


def contamination_report(results: pd.DataFrame, pairs: Sequence[Pair]) -> Report:
    lines = []
    figures: list[Figure] = []
    for name, rows in results.groupby("configuration", sort=False):
        cosines, sources = _cosines(rows), dict(zip(rows["images"], rows["source"], strict=True))
        panels = []
        for ((p, q), (x, y), control), contrast in _contrasts(cosines, pairs):
            lines.append(
                {
                    "configuration": name,
                    "prompts": f"{p} / {q}",
                    "images": " / ".join(f"{sources[s]} ({len(cosines[p, s])})" for s in (x, y)),
                    "control": control,
                    "contrast": _text(contrast),
                    "first prompt": _text(effect_size(cosines[p, x], cosines[p, y])),
                    "second prompt": _text(effect_size(cosines[q, y], cosines[q, x])),
                }
            )
            boxes = {prompt: {sources[s]: cosines[prompt, s] for s in (x, y)} for prompt in (p, q)}
            panels.append(("control: " * control + f"contrast {_text(contrast)}", boxes))
        if len(figures) < MAX_FIGURES:
            caption = (
                f"{rows['model'].iloc[0]}: cosines between prompts and images, as in the paper's "
                "Figures 3 and 6. Triangles are means, and orange lines medians."
            )
            figures.append(
                Figure(f"cosines-{safe_name(name)}", caption, box_plots(panels[:MAX_PANELS]))
            )
    caption = (
        "Cohen's d, with 95% intervals. For each prompt it is how much nearer the prompt lies to "
        "its own set than to the other. “Contrast” is the same for the gap between the two "
        "prompts, which is not misled by a set that lies nearer to all text. A control shows what "
        "unrelated prompts get."
    )
    means = results[["configuration", "prompt", "source", "size", "mean", "median"]]
    clipped = results["configuration"].nunique() > MAX_FIGURES or len(pairs) > MAX_PANELS
    return Report(
        title=f"Context inside prompts: {results['data'].iloc[0]}",
        introduction=(
            "If “a photo of a camel” lies nearer to empty deserts than “a photo of a cow” does, "
            "its vector holds the scene as well as the animal."
        ),
        tables=[
            Table("effects", "Effect sizes", caption, pd.DataFrame(lines)),
            Table(
                "cosines",
                "Every prompt and set",
                "Cosines over each set's images.",
                means,
                folded=True,
            ),
        ],
        figures=figures,
        notes=[f"At most {MAX_FIGURES} configurations and {MAX_PANELS} pairs are drawn."] * clipped,
    )


def _text(effect: Rate | None) -> str:
    return "undefined" if effect is None else "{:+.2f} ({:+.2f} to {:+.2f})".format(*effect)
