"""Where a credential may turn up, and how to ask the database whether one does."""

from functools import cache
from typing import NamedTuple

from kingbase_mcp.engines.postgres.guard.catalogs import spellings
from kingbase_mcp.engines.postgres.packages import PACKAGES
from kingbase_mcp.sql.syntax import Syntax, words


class Source(NamedTuple):
    relations: frozenset[str]
    columns: frozenset[str]
    """Those of the relations that may hold a credential."""
    functions: frozenset[str]
    """Those that return the same text."""
    texts: str
    """A query for the texts, each after its name if it has one. <schema> is that of an extension."""
    key: str = ""
    """The column that names a value. A password under a name has no form by which masking could know it."""

    @property
    def holds_callers_sql(self) -> bool:
        return "QUERY" in self.columns

    def spelled(self, kingbase: bool) -> "Source":
        return self._replace(
            relations=spellings(self.relations, kingbase), functions=spellings(self.functions, kingbase)
        )


def _source(relations: str, columns: str, texts: str, functions: str = "", key: str = "") -> Source:
    return Source(words(relations.upper()), words(columns.upper()), words(functions.upper()), texts, key)


SETTINGS = _source(
    "pg_settings pg_show_all_settings",
    "setting boot_val reset_val",
    "SELECT name, v FROM pg_settings, LATERAL (VALUES (setting), (boot_val), (reset_val)) AS each_one(v)",
    key="NAME",
)
ONE_SETTING = _source("", "", "SELECT CAST($2 AS text), current_setting($2, true)", "current_setting")
ALL_SETTINGS = (
    SETTINGS,
    _source(
        "pg_file_settings pg_show_all_file_settings",
        "setting",
        "SELECT name, setting FROM pg_file_settings",
        key="NAME",
    ),
    _source(
        "pg_db_role_setting pg_roles pg_user",
        "setconfig rolconfig useconfig",
        "SELECT '', unnest(setconfig) FROM pg_db_role_setting",
    ),
)
_VENDOR_SOURCES = (
    _source(
        "v$parameter",
        "value display_value default_value",
        "SELECT CAST(name AS text), CAST(value AS text) FROM v$parameter",
        key="NAME",
    ),
    *(
        _source(view, columns, f"SELECT '', CAST({columns.split()[0]} AS text) FROM {view}")
        for views, columns in {
            "sys_session": "current_query",
            "v$session": "sql_text",
            "dba_source all_source user_source dba_views all_views user_views": "text text_vc",
            "dba_triggers all_triggers user_triggers": "trigger_body",
            "dba_arguments all_arguments user_arguments": "default_value",
        }.items()
        for view in views.split()
    ),
    _source(
        "pg_package pg_package_body",
        "pkgsrc bodysrc pkgspecsrc pkgbodysrc pkginitsrc pkgspecdata pkgbodydata",
        f"SELECT '', concat_ws(' ', spec, body, setup) FROM {PACKAGES}",
    ),
)
SOURCES = (
    *_VENDOR_SOURCES,
    *ALL_SETTINGS,
    _source("pg_hba_file_rules", "options", "SELECT '', unnest(options) FROM pg_hba_file_rules"),
    _source(
        "pg_stats pg_statistic",
        """most_common_vals histogram_bounds most_common_elems
        stavalues1 stavalues2 stavalues3 stavalues4 stavalues5""",
        """SELECT '', concat(most_common_vals, histogram_bounds, most_common_elems) FROM pg_stats
        WHERE schemaname = 'pg_catalog'""",
    ),
    _source(
        "pg_stat_activity pg_stat_get_activity",
        "query",
        "SELECT '', query FROM pg_stat_activity",
        "pg_stat_get_backend_activity",
    ),
    _source("pg_stat_statements", "query", "SELECT '', query FROM <schema>.pg_stat_statements"),
    _source(
        "pg_stat_monitor",
        "query top_query query_plan comments message",
        "SELECT '', concat_ws(' ', query, top_query, query_plan, message) FROM <schema>.pg_stat_monitor",
    ),
    *(
        _source(
            f"pg_foreign_{kind} _pg_foreign_{kind}s",
            column,
            f"SELECT '', unnest({column}) FROM pg_foreign_{kind}",
        )
        for kind, column in (("server", "srvoptions"), ("table", "ftoptions"), ("data_wrapper", "fdwoptions"))
    ),
    _source(
        "foreign_server_options foreign_table_options foreign_data_wrapper_options",
        "option_value",
        """SELECT option_name, option_value FROM information_schema.foreign_server_options
        UNION ALL SELECT option_name, option_value FROM information_schema.foreign_table_options
        UNION ALL SELECT option_name, option_value FROM information_schema.foreign_data_wrapper_options""",
        key="OPTION_NAME",
    ),
    _source(
        "pg_proc routines",
        "prosrc prosqlbody proconfig proargdefaults routine_definition",
        """SELECT '', pg_get_functiondef(oid) FROM pg_proc
        WHERE oid >= 16384 AND oid NOT IN (SELECT CAST(aggfnoid AS oid) FROM pg_aggregate)""",
        "pg_get_functiondef pg_get_function_sqlbody ivy_get_plisql_functiondef",
    ),
    _source(
        "",
        "",
        "SELECT '', pg_get_function_arguments(oid) FROM pg_proc WHERE pronargdefaults > 0",
        "pg_get_function_arguments pg_get_function_arg_default",
    ),
    _source(
        "pg_views pg_matviews pg_rules pg_rewrite views",
        "definition view_definition ev_action ev_qual",
        "SELECT '', pg_get_ruledef(oid) FROM pg_rewrite WHERE oid >= 16384",
        "pg_get_viewdef pg_get_ruledef",
    ),
    _source(
        "pg_trigger triggers",
        "tgargs action_statement action_condition",
        "SELECT '', pg_get_triggerdef(oid) FROM pg_trigger WHERE NOT tgisinternal",
        "pg_get_triggerdef",
    ),
)
MAY_LOOK_LIKE_USERS = spellings(
    words("PG_STAT_STATEMENTS PG_STAT_MONITOR").union(*(each.relations for each in _VENDOR_SOURCES)), True
)
"""An extension may have made these, after initdb."""
# The server hides the password in the first two itself, and the rest describe only users' own tables.
_ONLY_MASKED = words("""
    PG_STAT_WAL_RECEIVER PG_STAT_GET_WAL_RECEIVER PG_STATS_EXT PG_STATS_EXT_EXPRS PG_STATISTIC_EXT_DATA
""")


@cache
def source_names(syntax: Syntax) -> frozenset[str]:
    sources = (each for each in (*SOURCES, ONE_SETTING) if syntax.has_plsql or each not in _VENDOR_SOURCES)
    names = _ONLY_MASKED.union(*(each.relations | each.functions for each in sources))
    return spellings(names | {"SHOW"}, syntax.kingbase)
