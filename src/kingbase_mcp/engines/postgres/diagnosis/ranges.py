"""Finds the filters of a plan that ask for a day, month or year by way of a function."""

import re
from collections.abc import Iterator
from copy import copy

from kingbase_mcp.engines.date_ranges import TOPIC, date_range
from kingbase_mcp.engines.postgres.diagnosis.candidates import Scan
from kingbase_mcp.engines.postgres.diagnosis.context import DiagnosticContext
from kingbase_mcp.model.report import WARNING
from kingbase_mcp.sql.lexer import tokenize
from kingbase_mcp.sql.tree import Span, Tree

_DATES = ("date", "timestamp", "timestamptz")
_FORMATS = {"year": "YYYY", "month": "YYYY[-/.]?MM", "day": "YYYY[-/.]?MM[-/.]?DD"}


def add_ranges(context: DiagnosticContext, scan: Scan) -> None:
    syntax, table = context.dialect.syntax, scan.table
    condition = Tree(tokenize(scan.node.get("Filter", ""), syntax), syntax).span().unwrapped()
    for comparison in (part.unwrapped() for part in condition.split("AND")):
        for name, unit, value in _periods(comparison):
            known, column = table.columns.get(name), context.name(name)
            if not known or known.type not in _DATES:
                continue
            better = date_range(column, unit, value.name or value.text)
            if unit == "day" and value.text.startswith("$"):
                better = f"{column} >= {value.text}::date AND {column} < {value.text}::date + 1"
            if better:
                index = context.create_index(table.target, f"({column})", table.partitioned)
                fix = "" if table.has_index("btree", [column]) else index
                context.report.add(WARNING, TOPIC, f"on {table.target}, use {better}", fix, table.rows)


def _periods(comparison: Span) -> Iterator[tuple[str, str, Span]]:
    """The column, the unit, and the value that it is compared with."""
    sides = comparison.split("=")
    for side, other in (sides, sides[::-1]) if len(sides) == 2 else ():
        call = copy(side.unwrapped())
        if call.after("::").text.lower() == "date":
            unit, column = "day", call
        else:
            function, arguments = call.take_node().key, call.inside.split(",", "FROM")
            if not arguments or call.after("::"):
                continue
            unit, column = _unit(function, arguments), arguments[0 if function == "TO_CHAR" else -1]
        if unit and len(_uncast(column).tokens) <= 3 and len(_uncast(other).tokens) == 1:
            yield _uncast(column).name, unit, _uncast(other)


def _unit(function: str, arguments: list[Span]) -> str:
    if function == "DATE":
        return "day"
    if len(arguments) != 2:
        return ""
    first, second = (_uncast(argument).name for argument in arguments)
    if function == "TO_CHAR":
        return next((unit for unit, form in _FORMATS.items() if re.fullmatch(form, second.upper())), "")
    is_year = function in ("EXTRACT", "DATE_PART") and first.lower() == "year"
    return first.lower() if is_year or function == "DATE_TRUNC" else ""


def _uncast(span: Span) -> Span:
    return span.unwrapped().before("::").unwrapped()
