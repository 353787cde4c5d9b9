"""On random schemas, random writes and then their undos leave every table as it was."""

import os
from random import Random

import pytest

from tests.writes.shop import undo_id

SEEDS = range(int(os.environ.get("UNDO_SEEDS", "8")))
WRITES = 12
TEXTS = ["''", "'a'", "'A'", "' a,\"b\" (c) \\ {d}'", "'it''s'", "'NULL'", "'汉字😀'", "'1'"]
POSTGRES_VALUES = {
    "text": TEXTS,
    "char(4)": ["'a'", "''"],
    "numeric": ["1.0", "1.00", "'NaN'", "123456789012345678901234567890.123456789"],
    "float8": ["0.1", "'-0'", "'Infinity'", "1e-308", "0.30000000000000004"],
    "float4": ["0.1", "16777217"],
    "timestamptz": ["'infinity'", "'0044-03-15 BC'", "'2024-02-29 23:59:59.999999+05:45'"],
    "interval": ["'1 mon -1 day'", "'24 hours'", "'1 day'"],
    "bytea": ["''", "'\\x00ff5c22'"],
    "json": ['\'{"a": 1,  "a": 2}\'', "'null'"],
    "jsonb": ["'[1.10, \"x\"]'", "'null'"],
    "text[]": ["'{}'", "'[2:3]={NULL,\"NULL\"}'", "'{{a,\"\"},{c,d}}'"],
    "point": ["'(0.1,2)'", "'(1,1e-20)'"],
    "int4range": ["'empty'", "'(,5]'"],
    "bit varying": ["B''", "B'0101'"],
    "money": ["'1.10'", "'-5'"],
    "mood": ["'sad'", "'so, so'"],
    "pair": ["'(,)'", "'(1,\"x y\")'"],
}
ANY_VALUE = [
    *TEXTS,
    "1",
    "1.0",
    "0.1",
    "-9223372036854775808",
    "1e308",
    "X''",
    "X'00ff'",
    "'a' || char(0) || 'b'",
]
SQLITE_VALUES = dict.fromkeys(["", "TEXT", "TEXT COLLATE NOCASE", "REAL", "NUMERIC", "BLOB"], ANY_VALUE)
ACTIONS = ["CASCADE", "CASCADE", "SET NULL", "NO ACTION"]


class Schema:
    def __init__(self, random, shop):
        self.random, self.shop = random, shop
        self.values = SQLITE_VALUES if shop.is_sqlite else POSTGRES_VALUES
        self.columns, self.keyed = {}, []
        if not shop.is_sqlite:
            shop.run("CREATE TYPE mood AS ENUM ('sad', 'so, so'); CREATE TYPE pair AS (n int, t text)")
        for number in range(random.randint(2, 4)):
            self._create(f"t{number}")

    def write(self):
        random, table = self.random, self.random.choice(list(self.columns))
        column = random.choice(list(self.columns[table]))
        where = random.choice(
            [f"id % {random.randint(1, 3)} = 0", f"id = {random.randint(1, 8)}", "parent > 2"]
        )
        row = self._row(table, random.randint(1, 30))
        return random.choice(
            [
                f"DELETE FROM {table} WHERE {where}",
                f"UPDATE {table} SET {column} = {self._value(table, column)} WHERE {where}",
                f"UPDATE {table} SET id = id + 100 WHERE {where}",
                f"UPDATE {table} SET parent = {random.randint(1, 8)} WHERE {where}",
                f"INSERT INTO {table} VALUES {row}",
                f"REPLACE INTO {table} VALUES {row}"
                if self.shop.is_sqlite
                else f"WITH gone AS (DELETE FROM {table} WHERE {where}) INSERT INTO {table} VALUES {row}",
            ]
        )

    def contents(self):
        def cells(table):
            columns = ["id", "parent", *self.columns[table]]
            return (
                ", ".join(f"quote({each}), hex({each})" for each in columns) if self.shop.is_sqlite else "*"
            )

        return {
            table: sorted(map(str, self.shop.run(f"SELECT {cells(table)} FROM {table}")))
            for table in self.columns
        }

    def _create(self, table):
        random, is_sqlite = self.random, self.shop.is_sqlite
        self.columns[table] = {
            f'"c {n}"': random.choice(list(self.values)) for n in range(random.randint(1, 4))
        }
        has_key, is_special = random.random() < 0.75, random.random() < 0.3
        self.keyed += [table] * has_key
        reference = (
            f"REFERENCES {random.choice(self.keyed)} ON DELETE {random.choice(ACTIONS)} ON UPDATE "
            f"{random.choice(ACTIONS)}"
            if self.keyed
            else ""
        )
        columns = "".join(f", {name} {kind}" for name, kind in self.columns[table].items())
        key = f"{random.choice(['int', 'integer'])} {'PRIMARY KEY' * has_key}"
        ending = "WITHOUT ROWID" if is_sqlite and has_key and is_special else ""
        if not is_sqlite and is_special and self.shop.database.version >= 15:
            ending = f"""PARTITION BY RANGE (id); CREATE TABLE {table}_low PARTITION OF {table}
                FOR VALUES FROM (0) TO (50); CREATE TABLE {table}_rest PARTITION OF {table} DEFAULT"""
        rows = [self._row(table, n) for n in range(1, 9)]
        rows += [] if has_key else rows[:3]
        self.shop.run(
            f"CREATE TABLE {table} (id {key}, parent int {reference}{columns}) {ending}; "
            f"INSERT INTO {table} VALUES {', '.join(rows)}"
        )

    def _row(self, table, number):
        values = (self._value(table, column) for column in self.columns[table])
        return f"({number}, {self.random.choice(['NULL', *range(1, 9)])}, {', '.join(values)})"

    def _value(self, table, column):
        return self.random.choice(["NULL", *self.values[self.columns[table][column]]])


@pytest.mark.parametrize("seed", SEEDS)
def test_writes_and_their_undos_leave_every_table_as_it_was(shop, seed):
    schema, done = Schema(random := Random(seed), shop), []
    with shop.serve(SKIP_CONFIRM=True) as client:
        while len(done) < WRITES:
            sql, before = (
                "; ".join(schema.write() for _ in range(random.choice([1, 1, 3]))),
                schema.contents(),
            )
            reply = client.call("kb_execute", sql=sql)
            if reply.failed:
                assert "constraint" in reply.text.lower() and schema.contents() == before, (sql, reply.text)
            elif schema.contents() != before:
                done.append((undo_id(reply.text), sql, before))
        for name, sql, before in reversed(done):
            reply = client.call("kb_undo", id=name)
            assert schema.contents() == before, (sql, reply.text)
