"""What `clipskew data check` says about a data set. It opens no image."""

import pandas as pd

from runner.datasets.manifest import SPLITS, Manifest
from runner.datasets.tables import name_some


def describe(manifest: Manifest, label: str, group: str) -> str:
    present = manifest.present()
    lines = [f"{manifest.name}: {len(present):,} images listed, {present.sum():,} present."]
    if absent := manifest.images["id"][~present].tolist():
        named = name_some(absent)
        lines.append(f"{len(absent):,} are missing: {named}")
    if label != "auto" or manifest.label in manifest.columns:
        groups = manifest.groups(label, group)
        lines.append(f"label: {groups.label}; group: {groups.attribute or 'none'}")
        counts: dict[str, object] = {split: groups.sizes(split) for split in SPLITS}
        if absent:
            counts |= {f"{split} present": groups.take(present).sizes(split) for split in SPLITS}
        if manifest.published:
            default = manifest.groups()
            same = all(tuple(default.sizes(s)) == manifest.published.counts[s] for s in SPLITS)
            if not same and groups.names == default.names:
                counts |= {f"{s} published": manifest.published.counts[s] for s in SPLITS}
            verdict = "match" if same else "DIFFER from"
            lines.append(f"The listed counts {verdict} the published ones.")
            if present.sum() < manifest.published.images:
                lines.append("This is a partial copy. Studies take it only with partial=true.")
        lines += ["", pd.DataFrame(counts, groups.names).to_string()]
    elif len(manifest.columns.columns):
        lines.append(f"Choose --label from: {', '.join(manifest.columns)}.")
    return "\n".join([*lines, *manifest.notes])
