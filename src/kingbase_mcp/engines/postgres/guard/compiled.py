"""Judges a function whose code cannot be read, by its name, its symbol and its volatility.

The patterns say `pg_`, and match KingbaseES's `sys_` twins too.
"""

import re
from functools import cache

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.postgres.guard.code import Effect, forbidden

RUNS_ITS_ARGUMENTS = forbidden("runs SQL given as a value", "Give that SQL as a plain string literal.")
RUNS_REMOTE_SQL = forbidden("reaches another database or host")
_FILES = forbidden("reaches files or programs on the database's host")
UNKNOWN = Effect("is compiled code that may have side effects")

# Whatever their labels say: several of these are marked stable. The first match counts.
_EFFECTS = {
    r"crosstab(\d|_hash)?": RUNS_ITS_ARGUMENTS,
    r"pg_read_\w*file\w* pg_stat_file\w* pg_ls_dir\w* pg_logdir_ls\w*": _FILES._replace(only_reads=True),
    r"""pg_file_\w+ ora_utl_file_\w+ bfilename xslt_process (be_)?(lo|[bc]lob)_(im|ex)port\w* system
        popen exec[lv]\w? sys_(exec|eval) xp_\w+""": _FILES,
    r"pg_(cancel|terminate)_backend": forbidden(
        "signals another session", "In admin mode, kb_execute_ddl takes it alone, with a literal pid."
    ),
    r"pg_log_backend_memory_contexts pg_promote": forbidden("acts on other sessions"),
    r"dblink(_record)?": RUNS_REMOTE_SQL,
    r"http_(get|head)": RUNS_REMOTE_SQL._replace(only_reads=True),
    r"dblink\w* http(_(post|put|patch|delete|request))? send_?mails?": forbidden(
        "reaches another database or host"
    ),
    r"""(query|cursor|table|schema|database)_to_xml\w* ts_stat\d? tsquery_rewrite_query connectby\w*
        xpath_table get_raw_page\w* bt_page_items\w* pg_get_wal_block_info pg_logical_slot_\w+""": forbidden(
        "runs SQL or reads a relation given as a value", "Write the query itself."
    ),
    r"pg_del_user_logonlog_\w+": forbidden("deletes from the log of logins"),
    r"setseed accept_weak_input": Effect("changes the session for later calls"),
    r"nextval(_oid)?": Effect("advances a sequence", Mode.READWRITE, escapes=False),
    r"setval(3?_oid)?": Effect("sets a sequence", Mode.READWRITE),
    r"pg_notify": Effect("sends a notification", Mode.READWRITE, escapes=False),
    # These are released after each read.
    r"pg_(try_)?advisory_(un)?lock\w*": UNKNOWN._replace(only_reads=True),
    r"pg_(try_)?advisory_xact_lock\w*": Effect("takes a lock", Mode.READWRITE, escapes=False),
    r"(be_)?(lo_(creat|create|from_bytea|put)|lowrite)": Effect(
        "writes a large object", Mode.READWRITE, escapes=False
    ),
    r"(be_)?lo_(unlink|truncate(64)?)": Effect("deletes from a large object", Mode.FULL, escapes=False),
}

# Volatile, but they only report or generate.
_HARMLESS = r"""
    random(_normal)? normal_rand array_(sample|shuffle) gen_random_(uuid|bytes) gen_salt uuidv\d
    uuid_generate_v\w+ pgp_(sym|pub)_encrypt\w* fips_mode clock_timestamp timeofday timezone
    current_query currval lastval pg_sequence_last_value pg_get_sequence_data lo_(get|open|close) loread
    lo_(lseek|tell)(64)? pg_sleep(_for|_until)?

    pg_(database|tablespace|table|indexes|relation|total_relation)_size pg_partition_(tree|ancestors)
    pg_lock_status pg_(safe_snapshot_)?blocking_pids pg_prepared_xact pg_get_multixact_members pgrowlocks
    (pg_xact|txid)_status pg_xact_commit_timestamp\w* pg_last_committed_xact pg_notification_queue_usage

    pg_(current|last)_(wal|xlog)_\w+ pg_last_xact_replay_timestamp pg_is_in_(recovery|backup) pg_control_\w+
    pg_is_(wal|xlog)_replay_paused pg_get_wal_(replay_pause_state|resource_managers|summarizer_state|stats\w*)
    pg_available_wal_summaries pg_show_replication_origin_status pg_replication_origin_(session_)?progress
    pg_ls_(wal|log|tmp|archive_status|logicalmap|logicalsnap|replslot|summaries)dir pg_current_logfile

    pg_stat_get_\w+ pg_stat_(clear_snapshot|have_stats|statements|statements_info|kcache) pg_jit_available
    pg_get_(aios|backend_memory_contexts|loaded_modules|shmem_allocations\w*|wait_events) ssl_\w+
    pg_(database_)?collation_actual_version pg_show_all_file_settings pg_hba_file_rules pg_ident_file_mappings
    (pg|kb)stat(tuple|tuple_approx|index|ginindex|hashindex) pg_relpages pg_freespace pg_visibility\w*
    pg_check_(frozen|visible) pg_buffercache_(pages|numa_pages|summary|usage_counts) bt_(metap|page_stats)
    bt_multi_page_stats (bt|gin)_index_check verify_heapam amvalidate postgres_fdw_get_connections
    hypopg(_get_indexdef|_relation_size|_list_indexes|_hidden_indexes)? int_agg_(state|final_array)
    pg_get_wal_records?_info\w* pg_wal_summary_contents pg_replication_origin_session_is_setup

    ri_fkey_\w+ unique_key_recheck suppress_redundant_updates_trigger tsvector_update_trigger\w* moddatetime
    insert_username autoinc lo_manage check_(primary|foreign)_key triggered_change_notification

    sys_guid(_\w+)? sys_context userenv sys(date|timestamp) get(utc)?date sys(utc)?datetime newid rand uuid
    cur(date|time) utc_(date|time|timestamp) (unix_timestamp|from_unixtime) nvl2? (if|is)null decode lnnvl
    listagg wm_concat group_concat to_(char|date|number|timestamp) add_months months_between (last|next)_day
    date_?(add|sub|diff|part|name|format) str_to_date (instr|substr|length)b? charindex find_in_set trunc
    empty_n?[bc]lob stragg_transfn (cc_oid|oid_cc)_(eq|ne) pg_get_(dsm_registry_allocations|multixact_stats)
"""


def effect_of(name: str, symbol: str, volatile: bool) -> Effect | None:
    if symbol == "path_open":  # The geometric popen(), which shares its name with C's.
        return None
    for word in symbol, name:
        for pattern, effect in _EFFECTS.items():
            if _one_of(pattern).fullmatch(word):
                return effect
    return UNKNOWN if volatile and not _one_of(_HARMLESS).fullmatch(name) else None


def any_effect() -> str:
    """A pattern for the server. A function that is not volatile has an effect only if it matches."""
    return f"^(?:{'|'.join(_one_of(pattern).pattern for pattern in _EFFECTS)})$"


@cache
def _one_of(patterns: str) -> re.Pattern[str]:
    return re.compile(
        "|".join(re.sub("^pg_", "(?:pg|sys)_", each) for each in patterns.split()), re.IGNORECASE
    )
