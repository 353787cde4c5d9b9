"""A failure as text that says what to do next."""

from kingbase_mcp.access import Mode
from kingbase_mcp.errors import DatabaseError, Failure, NotARead

ADVICE = {
    "57014": "It ran past STATEMENT_TIMEOUT_MS or was cancelled. Narrow it, or look at kb_explain.",
    "25006": "Reads cannot change anything. That needs kb_execute, and an access mode that allows it.",
    "42501": "This account lacks the privilege; the database's owner can grant it.",
    "08P01": "Give one value in params for each $n.",
    "42P18": "Cast the placeholder, as in $1::text.",
}
LONGEST_PART = 2000


def explain_failure(failure: Failure) -> str:
    if isinstance(failure, NotARead):
        tool = "kb_execute_ddl" if failure.level is Mode.ADMIN else "kb_execute"
        return f"{failure.problem} It needs {tool} and access mode {failure.level}. {failure.advice}".rstrip()
    if not isinstance(failure, DatabaseError):
        return str(failure)
    code = f" (SQLSTATE {failure.sqlstate})" if failure.sqlstate else ""
    lines = [
        f"{_brief(failure.message)}{code}",
        failure.detail and f"Detail: {_brief(failure.detail)}",
        failure.hint and f"Hint: {_brief(failure.hint)}",
        failure.context and f"Context: {_brief(failure.context)}",
        "" if failure.position is None else _place(failure.sql, failure.position),
        failure.advice or ADVICE.get(failure.sqlstate),
    ]
    return "\n".join(filter(None, lines))


def _brief(text: str) -> str:
    return text if len(text) <= LONGEST_PART else text[:LONGEST_PART] + "…"


def _place(sql: str, position: int) -> str:
    line = sql.count("\n", 0, position) + 1
    column = position - sql.rfind("\n", 0, position)
    before = sql[max(position - min(column - 1, 30), 0) : position]
    after = sql[position : position + 40].partition("\n")[0]
    return f"At line {line}, column {column}: {before}▶{after}"
