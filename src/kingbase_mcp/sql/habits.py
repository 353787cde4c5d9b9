"""What models write out of habit from chat, other databases and their shells."""

import re

_FENCE = r"(?s)\s*+(?P<open>(?P<mark>`{3,}+|~{3,}+)(?:(?P<line>[\w+-]*+[ \t]*+\r?\n)|(?i:sql)\s)?)"
_INSTEAD = {
    r"SHOW\s+((FULL\s+)?TABLES|TABLE\s+STATUS)|\\d[tvm]?S?\+?\s*$|\\d[tvm]+\b|\.tables": "kb_list_tables",
    r"SHOW\s+SCHEMAS|\\dn|\.databases": "kb_list_schemas",
    r"SHOW\s+DATABASES|\\l(ist)?": "kb_list_schemas, or on PostgreSQL SELECT datname FROM pg_database",
    r"""SHOW\s+(FULL\s+)?(COLUMNS|FIELDS|INDEX|INDEXES|KEYS|CREATE)|DESC|DESCRIBE
        |\\(d|sf|sv)S?\+?\s+\S+|\.(schema|indexes)""": "kb_describe_table",
    r"SHOW\s+(FULL\s+)?PROCESSLIST": "kb_diagnose",
    r"\\d[ug]": "SELECT rolname FROM pg_roles",
    r"\\dx": "SELECT extname FROM pg_extension",
    r"\\d[a-z]*": "kb_list_tables or kb_describe_table, or query the catalog",
}


def unfenced(sql: str) -> str:
    """SQL without the Markdown fence around it. Every other character keeps its line and column."""
    if not sql.lstrip().startswith(("```", "~~~")) or not (fence := re.match(_FENCE, sql)):
        return sql
    body = sql[fence.end() :].rstrip()
    if not body.endswith(fence["mark"]):
        return sql
    # As a comment, the first line stays in the statement, from whose start the server counts.
    opening = "-- " + fence["open"][3:] if fence["line"] else " " * len(fence["open"])
    return sql[: fence.start("open")] + opening + body.removesuffix(fence["mark"])


def tool_instead(sql: str) -> str:
    """Advice for a command of MySQL, psql or the SQLite shell; "" for anything else."""
    for command, instead in _INSTEAD.items():
        if re.match(rf"({command})(?![\w.])", sql[:200].rstrip("; \n"), re.IGNORECASE | re.VERBOSE):
            return f"Use {instead}."
    return ""
