"""A native Excel chart. Its points are on a hidden sheet, since the rows' own numbers may be text."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

from kingbase_mcp.errors import Refusal
from kingbase_mcp.model.result import ChartKind, Row, TypedColumns

MOST_CHARTED_ROWS = 5000
MOST_SERIES = 12
SHEET = "Chart data"
COLORS = (
    *("#3B76D0", "#E8833A", "#3FA36C", "#D1495B", "#8E6BC9", "#2AA7B8"),
    *("#C9A227", "#D670AD", "#7A8794", "#8C5E3C", "#86B83F", "#27408B"),
)
EXCEL_TYPES = {"bar": "column", "line": "line", "pie": "pie", "scatter": "scatter"}


def add_chart(
    book: Any, kind: ChartKind, columns: TypedColumns, rows: Sequence[Row], total: int
) -> list[str]:
    """Puts it beside the rows of the first sheet, and returns what it leaves out."""
    if not rows:
        return ["There is no chart, since there are no rows."]
    (label, *names), points = _series(kind, columns, rows)
    shown = names[: 1 if kind == "pie" else MOST_SERIES]
    if kind == "pie" and any((_number(point[1]) or 0) < 0 for point in points):
        raise Refusal("A pie cannot show negative values. Use chart=bar.")
    sheet = book.add_worksheet(SHEET)
    sheet.hide()
    for line, point in enumerate(points):
        for at, value in enumerate(point[: len(shown) + 1]):
            if at == 0 and kind != "scatter":
                sheet.write_string(line, at, _literal(value))
            elif (number := _number(value)) is not None:
                sheet.write_number(line, at, number)
    chart, last = book.add_chart({"type": EXCEL_TYPES[kind]}), len(points) - 1
    for at, name in enumerate(shown, 1):
        # As a cell, a name cannot be taken for a formula.
        sheet.write_string(last + 1, at, _literal(name))
        cells = {"categories": [SHEET, 0, 0, last, 0], "values": [SHEET, 0, at, last, at]}
        chart.add_series({"name": [SHEET, last + 1, at], **cells, **_style(kind, COLORS[at - 1])})
    cut = [f"the first {len(rows):,} of {total:,} rows"] * (total > len(rows))
    cut += [f"{len(shown)} of {len(names)} series"] * (len(names) > len(shown))
    title = (shown[0] if len(shown) == 1 else "") + (f" ({', '.join(cut)})" if cut else "")
    chart.set_title({"name": _title(title), "name_font": {"size": 12}} if title else {"none": True})
    if kind != "pie":
        chart.set_x_axis({"name": _title(label), "label_position": "low"})
        grid = {"visible": True, "line": {"color": "#E0E0E0"}}
        chart.set_y_axis({"major_gridlines": grid, "label_position": "low"})
        chart.set_legend({"position": "bottom"} if len(shown) > 1 else {"none": True})
    chart.set_size({"width": 760, "height": 400})
    chart.show_hidden_data()
    book.worksheets()[0].insert_chart(1, len(columns) + 1, chart)
    return [f"The chart shows {' and '.join(cut)}."] if cut else []


def _series(kind: ChartKind, columns: TypedColumns, rows: Sequence[Row]) -> tuple[list[str], list[Row]]:
    """A header and points, each with its label first. The viewer's `seriesOf` follows the same rules."""
    numeric = [at for at, each in enumerate(columns.types) if each.kind in ("integer", "number")]
    others = [at for at in range(len(columns)) if at not in numeric]
    label = numeric[0] if numeric and (kind == "scatter" or not others) else next(iter(others), 0)
    values = [at for at in numeric if at != label]
    values = [at for at in values if not f"_{columns[at].lower()}".endswith("_id")] or values
    if not values:
        needs = "two columns of numbers" if kind == "scatter" else "a column of labels and one of numbers"
        raise Refusal(f"A {kind} chart needs {needs}.")
    if kind in ("bar", "line") and len(others) > 1 and len(values) == 1:
        group = others[1]
        cells = {(row[label], row[group]): row[values[0]] for row in rows}
        labels, groups = Counter(key[0] for key in cells), Counter(key[1] for key in cells)
        if len(cells) == len(rows) and len(labels) < len(rows) and len(groups) <= MOST_SERIES:
            points = [(each, *(cells.get((each, name)) for name in groups)) for each in labels]
            return [columns[label], *map(_literal, groups)], points
    chosen = [label, *values]
    return [columns[at] for at in chosen], [tuple(row[at] for at in chosen) for row in rows]


def _style(kind: ChartKind, color: str) -> dict[str, Any]:
    paint = {"fill": {"color": color}, "border": {"color": color}}
    styles: dict[str, dict[str, Any]] = {
        "bar": paint | {"gap": 60},
        "line": {"line": {"color": color, "width": 2}},
        "pie": {"data_labels": {"percentage": True}},
        "scatter": {"marker": {"type": "circle", "size": 5, **paint}},
    }
    return styles[kind]


def _title(text: str) -> str:
    """With a `!`, XlsxWriter could take it for a reference to cells."""
    return text.strip()[:255].replace("!", "！")


def _literal(text: str | None) -> str:
    """The space keeps XlsxWriter from taking it for its own markup."""
    return "NULL" if text is None else " " * text.startswith("<r>") + text[:255]


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        if text and isfinite(number := float(text)):
            return number
    return None
