from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from kingbase_mcp.errors import Failure
from kingbase_mcp.settings.fields import AnyCase
from kingbase_mcp.tools.base import Arguments, Call, Reply, SqlText, tool


class DiagnoseArguments(Arguments):
    check: Annotated[Literal["health", "slow_queries", "activity", "indexes"], AnyCase] = Field(
        description="Topic"
    )
    sql: SqlText | None = Field(None, description="For indexes; default: the slowest")


class SqliteArguments(Arguments):
    check: Annotated[Literal["health", "indexes"], AnyCase] = Field(description="Topic")
    sql: SqlText | None = Field(None, description="Required for indexes")


@tool("kb_diagnose", "Diagnose")
async def _diagnose(call: Call, args: DiagnoseArguments) -> Reply:
    """Find faults, slow queries, blocking and missing indexes, with fixes (not run)."""
    # Imported here to keep the start of the server quick.
    from kingbase_mcp.render.diagnosis import describe_report

    diagnostics, sql = call.engine.diagnostics, args.sql and args.sql.strip()
    if sql and args.check != "indexes":
        raise Failure("sql goes only with check=indexes. Leave it out, or see its plan with kb_explain.")
    match args.check:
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
    return Reply(describe_report(report, all_clear, call.budget()))


diagnose = replace(
    _diagnose,
    on_sqlite=replace(
        _diagnose,
        description="Find faults and missing indexes, with fixes (not run).",
        arguments=SqliteArguments,
    ),
)
