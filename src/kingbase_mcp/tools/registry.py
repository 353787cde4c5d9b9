"""The built-in tools, in the order in which they are listed."""

from kingbase_mcp.tools.chart import chart
from kingbase_mcp.tools.describe_table import describe
from kingbase_mcp.tools.diagnose import diagnose
from kingbase_mcp.tools.diff import diff
from kingbase_mcp.tools.execute import execute
from kingbase_mcp.tools.execute_ddl import execute_ddl
from kingbase_mcp.tools.explain import explain
from kingbase_mcp.tools.export import export
from kingbase_mcp.tools.import_ import import_
from kingbase_mcp.tools.list_constraints import list_constraints
from kingbase_mcp.tools.list_indexes import list_indexes
from kingbase_mcp.tools.list_schemas import list_schemas
from kingbase_mcp.tools.list_tables import list_tables
from kingbase_mcp.tools.query import query
from kingbase_mcp.tools.search import search
from kingbase_mcp.tools.table_data import table_data
from kingbase_mcp.tools.table_stats import table_stats
from kingbase_mcp.tools.undo import undo

BUILT_IN_TOOLS = (
    query,
    search,
    describe,
    list_schemas,
    list_tables,
    list_indexes,
    list_constraints,
    table_data,
    table_stats,
    explain,
    diagnose,
    diff,
    chart,
    export,
    import_,
    execute,
    execute_ddl,
    undo,
)
