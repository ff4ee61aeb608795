"""`clipskew report`: finished runs, side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import yaml

from runner import provenance
from runner.errors import InputError
from runner.output import RESULTS, SUMMARY, OutputFolder
from runner.reporting.files import report_files
from runner.reporting.merged import merged_report
from runner.reporting.report import Report
from runner.store.files import local_folder, store_folder
from runner.store.keys import digest


def merge(folders: Sequence[str], out: str | None) -> tuple[Report, OutputFolder]:
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    default = store_folder() / "reports" / digest(list(map(str, paths)))[:8]
    output = OutputFolder(local_folder(out or default, "--out"))
    if (output.path / RESULTS).exists():
        raise InputError(f"{output.path} holds a run's results. Choose another --out.")
    short = len({path.name for path in paths}) == len(paths)
    report = merged_report(
        {path.name if short else str(path): read_results(path) for path in paths}
    )
    runs = yaml.safe_dump({"runs": list(map(str, paths))}, allow_unicode=True)
    output.replace(report_files(report, runs, {"commit": provenance.commit()}))
    return report, output


def read_results(folder: Path) -> pd.DataFrame:
    if not (folder / SUMMARY).is_file():
        raise InputError(f"{folder} is not a finished run: it has no {SUMMARY}.")
    try:
        return pd.read_parquet(folder / RESULTS, page_checksum_verification=True)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Can't read {folder / RESULTS}: {error}") from error
