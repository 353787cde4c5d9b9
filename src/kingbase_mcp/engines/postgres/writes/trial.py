"""A run that is rolled back, and a look at what it touched."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from kingbase_mcp.engines.postgres.wire.protocol import Step
from kingbase_mcp.engines.postgres.writes.counting import run_counted
from kingbase_mcp.engines.postgres.writes.objects import Dependent, hides_rows, listed
from kingbase_mcp.engines.postgres.writes.plans import Plans
from kingbase_mcp.engines.postgres.writes.transaction import TRY_QUERY_MS, Transaction
from kingbase_mcp.engines.writing import NO_ROWS, is_definition
from kingbase_mcp.model.changes import CANDIDATES, SAMPLED_TABLES, Change, Effects, sample
from kingbase_mcp.model.result import Result, Row
from kingbase_mcp.sql.lexer import name_of
from kingbase_mcp.sql.quoting import quote_name

MOST_INSPECTED = 30
OUR_IDS = "SELECT transactionid FROM pg_locks WHERE pid = pg_backend_pid() AND transactionid IS NOT NULL"
SEIZED = """
SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock' AND relation > 0
"""
RELATIONS = """
SELECT pg_describe_object(tableoid, oid, 0), oid FROM pg_class
WHERE oid = ANY($1) AND relkind IN ('r', 'p', 'm', 'v') ORDER BY 1
"""


async def trial(tx: Transaction, plans: Plans, timeout_seconds: float | None) -> Effects:
    """Raises TimeoutError if it holds its locks for longer than that."""
    async with tx.savepoint(), asyncio.timeout(timeout_seconds):
        effects = await run_counted(tx, NO_ROWS)
        for change in [each for each in effects.changes if each.updated or each.deleted][:MOST_INSPECTED]:
            change.every_row = await _hits_every_row(tx, change, plans)
            if change.every_row and await hides_rows(tx, change.oid):
                change.every_row = False
                effects.notes.append(f"WARNING: that is all of {change.table} that this account can see.")
        seized = [oid for (oid,) in await tx.fetch(SEIZED)]
        ids = [xid for (xid,) in await tx.fetch(OUR_IDS)]
        samplers = [
            Sampler(tx, change, ids, plans.shortcuts.get(change.table), is_first=not rank)
            for rank, change in enumerate(effects.changes[:SAMPLED_TABLES])
        ]
        for sampler in samplers:
            await sampler.read_new_rows()
    for sampler in samplers:
        sampler.change.sample = await sampler.compare_with_old_rows()
    effects.notes += await _hidden_definitions(tx, seized)
    return effects


async def _hits_every_row(tx: Transaction, change: Change, plans: Plans) -> bool:
    # A row from before our transaction is older than it, unless the ids have wrapped around since.
    query = f"SELECT 1 FROM ONLY {change.table} WHERE age(xmin) NOT BETWEEN -1000000 AND 0 LIMIT 1"
    if spared := await tx.try_query(Step(query)):
        return not spared.rows
    return any(each.every_row and each.name in (change.name, change.part_of) for each in plans.changes)


async def _hidden_definitions(tx: Transaction, seized: Sequence[str]) -> list[str]:
    """DDL inside a block, function or trigger shows in no counter, but it takes the strongest lock."""
    statements, notes = tx.checked.statements, []
    has_block = any(statement.verb in ("DO", "CALL") for statement in statements)
    if seized and (has_block or not any(map(is_definition, statements))):
        found = [Dependent(name, oid, False) for name, oid in await tx.fetch(RELATIONS, seized)]
        notes += await listed(tx, found, "WARNING: it also drops, empties or alters:") if found else []
    return [*notes, "What the code does other than to tables is not shown."] if has_block else notes


FIRST_SAMPLE_MS = 2000
"""The table that the caller named is worth a longer scan."""
PRIMARY_KEY = """
SELECT a.attname FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY(i.indkey)
WHERE i.indisprimary AND i.indrelid = $1 ORDER BY a.attnum
"""


@dataclass
class Sampler:
    tx: Transaction
    change: Change
    ids: Sequence[str]
    shortcut: str | None
    """See `Plans.shortcuts`."""
    is_first: bool
    _key: list[str] = field(default_factory=list)
    _new: Result = field(default_factory=Result)

    async def read_new_rows(self) -> None:
        """Before the rollback."""
        self._key = [name for (name,) in await self.tx.fetch(PRIMARY_KEY, self.change.oid)]
        expected = self.change.inserted + self.change.updated
        self._new = await self._marked("xmin", expected, most=expected)

    async def compare_with_old_rows(self) -> Result | None:
        """After the rollback."""
        change, expected = self.change, self.change.updated + self.change.deleted
        before = await self._marked("xmax", expected, most=expected + 1)
        columns = (self._new.columns or before.columns)[:-1]
        new = [row[:-1] for row in self._new.rows]
        old = [row[:-1] for row in before.rows] if before.columns[:-1] == columns else []
        pairs = self._pairs(columns, old, new) if change.updated else []
        # A row that was only locked, as by a foreign key's check, is marked just like one that was changed.
        if _total(before) > expected:
            old = []
        if not change.updated:
            return sample(columns, [], deleted=old, inserted=new)
        if not pairs:
            return sample(columns, [], before=old, after=new)
        if len(pairs) < change.updated:  # The rest may be halves of further pairs.
            return sample(columns, pairs)
        paired = {row for pair in pairs for row in pair}
        old, new = ([row for row in rows if row not in paired] for rows in (old, new))
        return sample(columns, pairs, deleted=old, inserted=new)

    async def _marked(self, mark: str, expected: int, most: int) -> Result:
        """The first of the rows with one of our ids in `mark`. Each ends with how many there are."""
        if not expected:
            return Result()
        syntax, found = self.tx.dialect.syntax, Result()
        order = f"ORDER BY {', '.join(quote_name(name, syntax) for name in self._key)}" if self._key else ""
        # The statement's own index spares us a scan, unless the write has moved rows out of its reach.
        for where in [f"{self.shortcut} AND", "WHERE"] if self.shortcut else ["WHERE"]:
            rows = f"SELECT * FROM ONLY {self.change.table} {where} {mark} = ANY($1) LIMIT {most}"
            query = f"SELECT found.*, count(*) OVER () FROM ({rows}) found {order} LIMIT {CANDIDATES.rows}"
            step = Step(query, [self.ids], budget=CANDIDATES)
            timeout_ms = FIRST_SAMPLE_MS if self.is_first else TRY_QUERY_MS
            found = await self.tx.try_query(step, timeout_ms=timeout_ms) or found
            if _total(found) >= expected:
                break
        return found

    def _pairs(self, columns: Sequence[str], old: Sequence[Row], new: Sequence[Row]) -> list[tuple[Row, Row]]:
        key = [at for at, name in enumerate(columns) if name in self._key]
        if not key or self._assigns_key():
            return []
        by_key = {tuple(row[at] for at in key): row for row in new}
        return [(row, by_key[own]) for row in old if (own := tuple(row[at] for at in key)) in by_key]

    def _assigns_key(self) -> bool:
        """If so, a row's new key may be the old one of another row."""
        for statement in self.tx.checked.statements:
            tokens = statement.tokens
            for before, name, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
                is_assigned = name.is_name and before.key in ("SET", ",") and after.key.startswith("=")
                if is_assigned and name_of(name, self.tx.dialect.syntax) in self._key:
                    return True
        return False


def _total(marked: Result) -> int:
    return int(marked.rows[0][-1] or 0) if marked.rows else 0
