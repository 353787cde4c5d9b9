"""Replies as data, for a client that draws them itself. docs/console.md lists the fields.

They go into a result's `_meta`, and only if the request's `_meta` asks, so no model pays for them.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kingbase_mcp.access import Caller
from kingbase_mcp.engines.base import Write
from kingbase_mcp.errors import Failure
from kingbase_mcp.model.changes import SAMPLED_TABLES, Change, Effects
from kingbase_mcp.model.images import Undo
from kingbase_mcp.model.report import Report
from kingbase_mcp.model.result import Clipped, Result, Row
from kingbase_mcp.model.schema import Name, Table
from kingbase_mcp.render.preview import MOST_RESULTS, brief_rows
from kingbase_mcp.render.table import notice_lines, to_json
from kingbase_mcp.server.service import Service
from kingbase_mcp.sql.quoting import show_name
from kingbase_mcp.sql.statements import as_script
from kingbase_mcp.sql.syntax import Syntax
from kingbase_mcp.tools.base import Call, Reply
from kingbase_mcp.tools.registry import BUILT_IN_TOOLS

Json = dict[str, Any]
MOST_FINDINGS = 500
NOTICE_ROOM = 20_000
COUNTS = ("inserted", "updated", "deleted", "merged", "destroyed", "unasked")


def of_session(service: Service, caller: Caller) -> Json:
    settings, built_in = service.settings, {tool.name for tool in BUILT_IN_TOOLS}
    return {
        "caller": caller.name,
        "policy": (caller.policy or settings.policy) if settings.policy_file else None,
        "databases": {name: {"mode": str(service.mode_of(caller, name))} for name in service.databases},
        "tools": {
            tool.name: {
                "declared": tool.name not in built_in,
                "database": tool.database if tool.uses_database else None,
                "writes": bool(tool.level),
                "previews": bool(tool.level) and tool.uses_database,
            }
            for tool in service.tools
            if tool.level <= caller.mode
        },
    }


def of_question(parts: Mapping[str, Any]) -> Json:
    return {
        **_write(parts["write"]),
        "effects": _effects(parts["effects"]),
        "limit": parts["limit"],
        "undo_id": parts["undo_id"],
    }


async def of_reply(parts: Mapping[str, Any]) -> Json:
    call: Call = parts["call"]
    reply: Reply = parts["reply"]
    details: Json = {"outcome": call.outcome, "undo_id": call.undo_id}
    if reply.failed:
        return details
    if reply.result:
        details["result"] = _result(reply.result, call.rows) | {"types": await _types(call, reply.result)}
        if call.tool == "kb_table_data":
            details["statement"] = call.statement
    if effects := parts.get("effects"):
        returned = [_result(result) for result in effects.results if result.columns and call.wrote]
        details |= {"effects": _effects(effects), "returned": returned[:MOST_RESULTS]}
    if report := parts.get("report"):
        details["report"] = _report(report)
    if "tables" in parts:
        details["tables"] = [_table(table, call.engine.syntax) for table in parts["tables"] if table]
    if "names" in parts:
        details["names"] = _names(parts["names"], parts["search_path"], call.engine.syntax)
    return details


def _result(result: Result, shown: int | None = None) -> Json:
    rows = result.rows[:shown]
    return {
        "columns": [*result.columns],
        "rows": [
            [{"start": str(cell), "bytes": cell.size} if isinstance(cell, Clipped) else cell for cell in row]
            for row in rows
        ],
        "more": result.more or len(rows) < len(result.rows),
        "notices": notice_lines(result.notices, NOTICE_ROOM),
    }


async def _types(call: Call, result: Result) -> list[Json]:
    with suppress(Failure):  # The rows are worth having without them.
        return [each._asdict() for each in (await call.engine.typed_columns(result)).types]
    return []


def _write(write: Write) -> Json:
    if isinstance(write, Undo):
        return {"undoes": write.id}
    if write.file_rows:
        return {"summary": [*write.file_rows.summary]}
    return {
        "statements": [{"sql": as_script([each]), "verb": each.verb} for each in write.statements],
        "params": to_json(write.params) if write.params else None,
        "schema": write.schema,
    }


def _effects(effects: Effects) -> Json:
    sampled = [change for change in effects.changes if change.sample][:SAMPLED_TABLES]
    return {
        "basis": effects.basis.name.lower(),
        "rows": effects.rows,
        "tags": [result.tag for result in effects.results if result.tag],
        "changes": [_change(change) for change in effects.changes],
        "samples": [_sample(change.table, change.sample) for change in sampled if change.sample],
        "notes": [*effects.notes, *notice_lines(effects.notices, NOTICE_ROOM)],
        "uncounted": effects.uncounted,
        "no_undo": effects.no_undo,
        "undo_leaves": effects.undo_leaves,
    }


def _change(change: Change) -> Json:
    return {name: getattr(change, name) for name in ("table", "every_row", *COUNTS)}


def _sample(table: str, sample: Result) -> Json:
    changed = [_changed_columns(sample.rows, at) for at in range(len(sample.rows))]
    return {"table": table, "columns": [*sample.columns], "rows": brief_rows(sample), "changed": changed}


def _changed_columns(rows: Sequence[Row], at: int) -> list[int]:
    """Rows with a key come in pairs. Without one, a value has changed if no row on the other side has it."""
    label, labels = rows[at][0], [row[0] for row in rows]
    if label not in ("before", "after"):
        return []
    if labels[:2] == ["before", "after"]:
        others = rows[at ^ 1 :][:1]
    else:
        others = [row for row in rows if row[0] != label]
    columns = range(1, len(rows[at]))
    return [column for column in columns if all(row[column] != rows[at][column] for row in others)]


def _report(report: Report) -> Json:
    findings = sorted(dict.fromkeys(report.findings), key=lambda found: (-found.severity, -found.weight))
    return {
        "facts": report.facts,
        "findings": [
            found._asdict() | {"severity": found.severity.name.lower()} for found in findings[:MOST_FINDINGS]
        ],
        "left_out": len(findings[MOST_FINDINGS:]),
        "waits": report.waits[:MOST_FINDINGS],
        "unseen": [*dict.fromkeys(report.unseen)],
        "statements": _result(report.statements.without_empty_columns()),
    }


def _table(table: Table, syntax: Syntax) -> Json:
    return {
        "kind": table.kind,
        "comment": table.comment,
        "columns": [
            {name: getattr(column, name) for name in ("name", "type", "not_null", "default", "comment")}
            | {"sql": show_name(column.name, syntax), "mask": column.mask}
            for column in table.columns
            if column.readable
        ],
    }


def _names(names: Sequence[Name], search_path: Sequence[str], syntax: Syntax) -> list[Json]:
    """Those of the first schema that is searched need no schema in SQL."""
    schemas = {name.schema for name in names}
    home = next((schema for schema in search_path if schema in schemas), None)

    def spelled(name: Name) -> str:
        parts = [name.name] if name.schema in (home, None) else [str(name.schema), name.name]
        return ".".join(show_name(part, syntax) for part in parts)

    return [{**name._asdict(), "sql": spelled(name), "is_home": name.schema == home} for name in names]
