"""The schema model keeps what a description shortens or leaves out."""

import asyncio

from kingbase_mcp.engines.postgres.engine import PostgresEngine
from kingbase_mcp.model.schema import Column, Domain, Name, RowPolicy
from kingbase_mcp.settings.sources import load_settings

SCRIPT = """
CREATE DOMAIN age AS int CHECK (VALUE >= 0);
CREATE TABLE owner (id int PRIMARY KEY); CREATE TABLE b (); CREATE TABLE a ();
CREATE UNLOGGED TABLE pet (
  name varchar(9) COLLATE "C" DEFAULT 'x', kind text, age age, owner int REFERENCES owner
) INHERITS (b, a) WITH (fillfactor = 70);
CREATE INDEX by_name ON pet (name);
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER touched BEFORE UPDATE ON pet FOR EACH ROW EXECUTE PROCEDURE touch();
ALTER TABLE pet ENABLE REPLICA TRIGGER touched, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON pet FOR UPDATE USING (owner = 1) WITH CHECK (owner = 2);
"""


async def describe(env, name):
    engine = PostgresEngine(load_settings({}, env, None))
    try:
        return (await engine.catalog.describe([Name(None, name)]))[0]
    finally:
        await engine.close()


def test_nothing_is_shortened(postgres):
    with postgres.scratch(SCRIPT) as database:
        pet = asyncio.run(describe(database.env, "pet"))
    assert pet.columns[:2] == [
        Column("name", "character varying(9)", default="'x'::character varying", collation='pg_catalog."C"'),
        Column("kind", "text"),
    ]
    assert pet.constraints[0].definition == "FOREIGN KEY (owner) REFERENCES public.owner(id)"
    assert pet.indexes[0].definition == "CREATE INDEX by_name ON public.pet USING btree (name)"
    assert [(name, source[:22], state) for name, source, state in pet.triggers] == [
        ("touched", "CREATE TRIGGER touched", "replica")
    ]
    assert pet.domains == [Domain("public.age", "integer", ["CHECK (VALUE >= 0)"])]
    assert pet.policies == [RowPolicy("own", "UPDATE", [], "owner = 1", "owner = 2", False)]
    assert (pet.row_security, pet.unlogged, pet.options) == ("forced", True, ["fillfactor=70"])
    assert pet.parents == ["public.b", "public.a"]
