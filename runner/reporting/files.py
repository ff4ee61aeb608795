"""A report as files: one page, figures as PNG and PDF, and tables as CSV and LaTeX."""

import base64
import codecs
import io
from typing import Any

import jinja2
import pandas as pd

from runner.reporting.report import Figure, Report, Table

PAGE = "report.html"
MAX_ROWS_SHOWN = 5000
_ROWS_A_PAGE = 45
_ROWS_AT_ONCE = 50_000

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[*"},  # or a row's end would take them
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "–": "--",
    }
)


def report_files(report: Report, config_yaml: str, provenance: dict[str, str]) -> dict[str, bytes]:
    files = {PAGE: to_html(report, config_yaml, provenance).encode()}
    for figure in report.every(Figure):
        files |= {f"figures/{figure.name}.{kind}": file for kind, file in figure.drawing.items()}
    for table in report.every(Table):
        files[f"tables/{table.name}.csv"] = to_csv(table.rows)
        files[f"tables/{table.name}.tex"] = to_latex(table).encode()
    return files


def to_html(report: Report, config_yaml: str, provenance: dict[str, str]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("runner.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    pages.filters["base64"] = lambda content: base64.b64encode(content).decode()
    pages.filters["cell"] = show_cell
    return pages.get_template("report.html").render(
        report=report, config=config_yaml, provenance=provenance, max_rows=MAX_ROWS_SHOWN
    )


def show_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def to_csv(rows: pd.DataFrame) -> bytes:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    file = io.BytesIO()
    for start in range(0, max(1, len(rows)), _ROWS_AT_ONCE):
        some = rows.iloc[start : start + _ROWS_AT_ONCE]
        guarded = {
            name: column.mask(
                column.str.match(r"\s*[=+\-@]") & ~column.str.fullmatch(r"-[0-9.]+"), "'" + column
            )
            for name, column in some.select_dtypes("str").items()
        }
        text = some.assign(**guarded).to_csv(index=False, header=not start, lineterminator="\r\n")
        file.write(text.encode())
    content = file.getvalue()
    return content if content.isascii() else codecs.BOM_UTF8 + content  # or Excel misreads it


def to_latex(table: Table) -> str:
    """A booktabs `tabular` to `\\input` inside a float, or a `longtable` if it outgrows a page."""

    def text(value: Any) -> str:
        return " ".join(show_cell(value).split()).translate(_LATEX)

    rows = table.rows.head(MAX_ROWS_SHOWN)
    header, *body = (
        " & ".join(map(text, row)) + r" \\" for row in [rows.columns, *rows.to_numpy(object)]
    )
    is_long = len(rows) > _ROWS_A_PAGE
    environment = "longtable" if is_long else "tabular"
    columns = "".join("r" if kind.kind in "iuf" else "l" for kind in rows.dtypes)
    cut = f" These are the first {len(rows):,} rows." * (len(rows) < len(table.rows))
    lines = [
        f"% {text(table.title)}. {text(table.caption)}{cut}",
        f"% Needs \\usepackage{{booktabs{',longtable' * is_long}}}.",
        f"\\begin{{{environment}}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule" + r"\endhead" * is_long, *body, r"\bottomrule"),
        f"\\end{{{environment}}}",
    ]
    return "\n".join([*lines, ""])
