"""Tables as spreadsheets save them, read as text so that `007` stays `007`."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from runner import locations
from runner.datasets.text_files import decode
from runner.errors import InputError

_ROWS_ABOVE_HEADER = 50
_ROWS_AT_ONCE = 2048  # as Python's objects
_SEPARATORS = ",;\t|"
MAX_NAMED = 10


def column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().lower())


def read_file(location: str, kind: str) -> bytes:
    try:
        return locations.read_bytes(location)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read the {kind} {location}: {error.strerror}.") from error


def read_table(location: str, key: Collection[str]) -> pd.DataFrame:
    """Text cells under lower-case names, indexed by row number as a spreadsheet shows it.

    The header is the first row with one of the names in `key`. Empty rows are dropped.
    """
    content = read_file(location, "table")
    if location.lower().endswith((".parquet", ".pq")):
        table = _from_parquet(content, location)
        if set(key) & set(table.columns):
            return table
    elif not location.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        text = decode(content, f"The table {location}")
        for number, line in enumerate(islice(io.StringIO(text, newline=""), _ROWS_ABOVE_HEADER)):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                names = [column_name(cell.strip().strip('"')) for cell in line.split(separator)]
                if set(key) & set(names):
                    return _from_csv(text, number, separator, location)
    else:
        raise InputError(f"{location} is a workbook. Save its sheet as CSV (UTF-8).")
    raise InputError(f"The table {location} has no column named {' or '.join(key)}.")


def from_rows(
    header: Sequence[str], rows: Iterable[tuple[int, Sequence[str]]], location: str
) -> pd.DataFrame:
    """`rows` come with their numbers. Columns with no name are dropped."""
    width, numbers, kept, parts = len(header), [], list[Sequence[str]](), []
    kind = pa.list_(pa.large_string(), width)
    for number, cells in rows:
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"{location}, row {number}: {len(cells)} cells under a header of {width}. "
                    "Quote any cell that holds the separator."
                )
            cells = [*cells, *[""] * width][:width]
        if "".join(cells).strip():
            numbers.append(number)
            kept.append(cells)
        if len(kept) == _ROWS_AT_ONCE:
            parts.append(pa.array(kept, kind))
            kept.clear()
    texts = pa.chunked_array([*parts, pa.array(kept, kind)])
    table = pd.DataFrame({i: pc.list_element(texts, i).to_pandas() for i in range(width)})
    return _tidy(table.set_axis(numbers).set_axis(list(header), axis="columns"), location)


def name_some(names: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)
    return separator.join(names[:MAX_NAMED]) + more


def refuse_rows(location: str, problem: str, values: pd.Series) -> None:
    """Raise if `values`, indexed by row number, has any."""
    if len(values):
        named = [f"row {row}" + f" ({value!r})" * bool(value) for row, value in values.items()]
        raise InputError(f"{location}: {problem} in {name_some(named)}.")


def _from_csv(text: str, header_line: int, separator: str, location: str) -> pd.DataFrame:
    lines = islice(io.StringIO(text, newline=""), header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return from_rows(next(reader), enumerate(reader, start=header_line + 2), location)
    except csv.Error as error:
        line = header_line + reader.line_num
        raise InputError(f"{location}, line {line}: {error}. Check its quotes.") from error


def _from_parquet(content: bytes, location: str) -> pd.DataFrame:
    try:
        table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location} is not a readable Parquet file: {error}") from error
    plain = [
        f.name
        for f in table.schema
        if not pa.types.is_nested(f.type) and "binary" not in str(f.type)
    ]
    texts = table.select(plain).cast(pa.schema([(name, pa.string()) for name in plain]))
    frame = texts.to_pandas(ignore_metadata=True).fillna("").replace("nan", "")
    return _tidy(frame.set_axis(frame.index + 1), location)


def _tidy(table: pd.DataFrame, location: str) -> pd.DataFrame:
    table = table.rename(columns=column_name).drop(columns="", errors="ignore")
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"The table {location} has two columns named {repeated[0]!r}.")
    if table.empty:
        raise InputError(f"The table {location} has no rows.")
    return pd.DataFrame({name: column.str.strip() for name, column in table.items()})
