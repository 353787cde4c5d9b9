from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from kingbase_mcp.engines.lookup import identify
from kingbase_mcp.engines.pacing import in_thread_if_large
from kingbase_mcp.errors import Failure
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.sql.relations import relations_in
from kingbase_mcp.tools.base import Arguments, Call, Reply, SqlText, tool
from kingbase_mcp.tools.describe_table import MOST_NAMES

NO_ACCOUNTS = (
    "SQLite has no accounts or grants. Whoever may read the file can read every table, "
    "and whoever may write it can change them."
)


class DiagnoseArguments(Arguments):
    check: Annotated[Literal["health", "slow_queries", "activity", "indexes", "privileges"], AnyCase] = Field(
        description="Topic"
    )
    sql: SqlText | None = Field(None, description="For indexes; default: the slowest")


class SqliteArguments(Arguments):
    check: Annotated[Literal["health", "indexes", "privileges"], AnyCase] = Field(description="Topic")
    sql: SqlText | None = Field(None, description="Required for indexes")


@tool("kb_diagnose", "Diagnose")
async def _diagnose(call: Call, args: DiagnoseArguments) -> Reply:
    """Find faults, slow queries, blocking and missing indexes, with fixes (not run)."""
    # Imported here to keep the start of the server quick.
    from kingbase_mcp.render.diagnosis import describe_report

    diagnostics, sql = call.engine.diagnostics, args.sql and args.sql.strip()
    if sql and args.check not in ("indexes", "privileges"):
        raise Failure(
            "sql goes only with check=indexes or privileges. Leave it out, or see its plan with kb_explain."
        )
    match args.check:
        case "privileges":
            return Reply(await _privileges(call, sql))
        case "health":
            report = await diagnostics.health()
            all_clear = "Healthy, as far as was checked" if report.unseen else "Healthy"
        case "activity":
            report, all_clear = await diagnostics.activity(), "No blocking or long transactions"
        case "indexes":
            report, all_clear = await diagnostics.indexes(sql), "No index to suggest"
        case "slow_queries":
            report = await diagnostics.slow_queries()
            all_clear = "" if report.statements.rows else "No recorded statements"
    call.rows = len(report.findings) + len(report.statements.rows)
    call.detail(report=report)
    return Reply(describe_report(report, all_clear, call.budget()))


async def _privileges(call: Call, sql: str | None) -> str:
    """Of the tables and columns in the caller's own catalog, or only of the tables that `sql` names."""
    from kingbase_mcp.render.privileges import describe_privileges

    engine, catalog = call.engine, call.engine.catalog
    if not (found := await engine.diagnostics.privileges()):
        return NO_ACCOUNTS
    tables = wanted = set(await catalog.table_names())
    if sql:
        named = await in_thread_if_large(len(sql), lambda: relations_in(sql, engine.syntax))
        if not 0 < len(named) <= MOST_NAMES:
            raise Failure(f"sql should name 1 to {MOST_NAMES} tables, as in SELECT * FROM a, b.")
        wanted = {await identify(catalog, name, None) for name in sorted(named)}
    grants = [grant for grant in found.grants if grant.table in wanted]
    by_column = list({grant.table for grant in grants if grant.column})
    described = zip(by_column, await catalog.describe(by_column) if by_column else (), strict=True)
    columns = {(name, column.name) for name, table in described if table for column in table.columns}
    found = found._replace(
        grants=[grant for grant in grants if not grant.column or (grant.table, grant.column) in columns],
        row_security=[table for table in found.row_security if table in wanted],
    )
    return describe_privileges(found, tables, engine.syntax, call.budget().characters)


diagnose = replace(
    _diagnose,
    on_sqlite=replace(
        _diagnose,
        description="Find faults and missing indexes, with fixes (not run).",
        arguments=SqliteArguments,
    ),
)
