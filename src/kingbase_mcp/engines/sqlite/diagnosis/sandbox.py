"""An empty copy of some tables, in memory, where indexes cost nothing to try on SQLite's own planner."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from kingbase_mcp.engines.sqlite.diagnosis.health import index_shapes, row_count
from kingbase_mcp.engines.sqlite.relations import named
from kingbase_mcp.model.params import Param
from kingbase_mcp.sql.quoting import quote_name
from kingbase_mcp.sql.statements import Statement
from kingbase_mcp.sql.syntax import SQLITE

_SAMPLE_ROWS = 20_000
_TRIAL = re.compile(r" kb_trial_(\d+)\b")


class Trial(NamedTuple):
    table: str
    columns: tuple[str, ...]


class Plan(NamedTuple):
    steps: dict[Trial, str]
    """Those that use a trial index."""
    sorts: int


class Sandbox:
    def __init__(self, real: sqlite3.Connection, statement: Statement, params: Sequence[Param]) -> None:
        self.rows: dict[str, int] = {}
        self._real, self._statement, self._params = real, statement, params
        self._copy = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
        self._sampled: dict[Trial, int] = {}

    def close(self) -> None:
        self._copy.close()

    def fill(self, names: set[str]) -> None:
        for name, relation in named(self._real, names).items():
            with suppress(sqlite3.OperationalError):  # Planning fails later if this was needed.
                self._copy.execute(relation.sql)
                if relation.kind == "table":
                    self.rows[name] = row_count(self._real, relation)
        for table in self.rows:
            query = "SELECT sql FROM sqlite_master WHERE type = 'index' AND tbl_name = ? AND sql NOT NULL"
            for (sql,) in self._real.execute(query, [table]).fetchall():
                with suppress(sqlite3.OperationalError):  # It needs the application's collation or function.
                    self._copy.execute(sql)

    def has_index(self, trial: Trial) -> bool:
        wanted = [column.lower() for column in trial.columns]
        shapes = [shape for shape in index_shapes(self._copy, trial.table) if not shape.partial]
        return any([key[0] for key in shape.keys[: len(wanted)]] == wanted for shape in shapes)

    def plan_alone(self, trial: Trial, beside: Sequence[Trial]) -> Plan:
        """Without the table's own indexes, which could keep the planner from showing that this is of use."""
        with self._transaction():
            if all(token.key != "INDEXED" for token in self._statement.tokens):
                for shape in index_shapes(self._copy, trial.table):
                    if not shape.required:
                        self._copy.execute(f"DROP INDEX {_quoted([shape.name])}")
            return self.plan([trial, *beside])

    def plan(self, trials: Sequence[Trial], with_statistics: bool = False) -> Plan:
        with self._transaction():
            for number, (table, columns) in enumerate(trials):
                self._copy.execute(
                    f"CREATE INDEX kb_trial_{number} ON {_quoted([table])} ({_quoted(columns)})"
                )
            if with_statistics:
                self._add_statistics()
            rows = self._copy.execute(f"EXPLAIN QUERY PLAN {self._statement.text}", self._params).fetchall()
        steps = [row[3].removesuffix(" LEFT-JOIN") for row in rows]
        used = {
            trials[int(match[1])]: _TRIAL.sub("", step) for step in steps if (match := _TRIAL.search(step))
        }
        return Plan(used, sum("TEMP B-TREE" in step for step in steps))

    def rows_a_key(self, trial: Trial) -> int:
        if trial not in self._sampled:
            source = f"{_quoted([trial.table])} NOT INDEXED"
            sample = f"SELECT {_quoted(trial.columns)} FROM {source} LIMIT {_SAMPLE_ROWS}"
            [(distinct,)] = self._real.execute(f"SELECT count(*) FROM (SELECT DISTINCT * FROM ({sample}))")
            rows = self.rows[trial.table]
            sampled = min(rows, _SAMPLE_ROWS)
            # A sample that holds few values has probably seen them all.
            self._sampled[trial] = max((rows if distinct < sampled / 2 else sampled) // max(distinct, 1), 1)
        return self._sampled[trial]

    def _add_statistics(self) -> None:
        self._copy.execute("ANALYZE")
        insert = "INSERT INTO sqlite_stat1 VALUES (?, ?, ?)"
        for table, rows in self.rows.items():
            self._copy.execute(insert, [table, None, str(max(rows, 1))])
            for shape in index_shapes(self._copy, table):
                if shape.variety is None:
                    columns = tuple(str(key[0]) for key in shape.keys)
                    figures = [self.rows_a_key(Trial(table, columns[: at + 1])) for at in range(len(columns))]
                    self._copy.execute(
                        insert, [table, shape.name, " ".join(map(str, [max(rows, 1), *figures]))]
                    )
        self._copy.execute("ANALYZE sqlite_master")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._copy.execute("SAVEPOINT trial")
        yield
        self._copy.execute("ROLLBACK TO trial")
        self._copy.execute("RELEASE trial")


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(quote_name(name, SQLITE) for name in names)
