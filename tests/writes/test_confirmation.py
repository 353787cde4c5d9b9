import os
import subprocess

import pytest
from mcp_types import ElicitResult

from kingbase_mcp.access import Caller
from kingbase_mcp.server import app
from kingbase_mcp.writes import approvals as pending
from kingbase_mcp.writes.binding import PreviewedChanges
from tests.support.client import COMMAND, ERAS
from tests.writes.shop import Person, confirm

BUMP = "UPDATE items SET stock = stock + 1 WHERE id = 1"
TWENTY = "UPDATE items SET stock = 1 WHERE id <= 20"
YES = {"confirm": ElicitResult(action="accept", content={"approve": True})}


def stock(shop):
    return int(shop.value("SELECT sum(stock) FROM items"))


def grow(shop, rows):
    shop.run(f"INSERT INTO items SELECT -id, 0 FROM items WHERE id BETWEEN 1 AND {rows}")


def test_a_confirmation_needs_a_preview_and_works_once(shop):
    with shop.serve() as client:
        assert "Not run" in client.ok("kb_execute", sql=BUMP, confirmed=True)
        assert stock(shop) == 0
        assert client.ok("kb_execute", sql=BUMP, confirmed=True).startswith("Committed: UPDATE 1.")
        assert "Not run" in client.ok("kb_execute", sql=BUMP, confirmed=True)
    assert stock(shop) == 1


def test_an_expired_preview_is_not_confirmed(shop, monkeypatch):
    monkeypatch.setattr(pending, "APPROVAL_SECONDS", 0)
    with shop.serve() as client:
        assert "Not run" in confirm(client, BUMP).text
    assert stock(shop) == 0


def test_an_altered_call_is_not_confirmed(shop, monkeypatch):
    sql = f"UPDATE items SET stock = 1 WHERE id = {'?' if shop.is_sqlite else '$1'}"
    previewed = {"sql": sql, "params": [1]}
    with shop.serve() as client:
        client.ok("kb_execute", **previewed)
        schema = "main" if shop.is_sqlite else "public"
        for change in {"sql": sql + " OR id = 2"}, {"params": [2]}, {"schema": schema}:
            assert "Not run" in client.ok("kb_execute", **previewed | change, confirmed=True)
        with monkeypatch.context() as patch:
            patch.setattr(app, "caller_of", lambda ctx: Caller("somebody else"))
            assert "Not run" in client.ok("kb_execute", **previewed, confirmed=True)
        assert stock(shop) == 0
        client.ok("kb_execute", **previewed, confirmed=True)
    assert stock(shop) == 1


@pytest.mark.parametrize(("more", "changed"), [(2, 22), (3, 0)])
def test_a_write_may_outgrow_its_preview_by_a_tenth(shop, more, changed):
    with shop.serve() as client:
        client.ok("kb_execute", sql=TWENTY)
        grow(shop, more)
        reply = client.call("kb_execute", sql=TWENTY, confirmed=True)
    assert stock(shop) == changed
    assert reply.failed == ("Rolled back: it affected 23 rows" in reply.text) == (not changed)


def test_a_cascade_that_has_grown_counts(shop):
    sql = "DELETE FROM customers WHERE id = 3"
    with shop.serve() as client:
        client.ok("kb_execute", sql=sql)
        shop.run("INSERT INTO orders VALUES (4, 3, 1)")
        assert "Rolled back" in client.error("kb_execute", sql=sql, confirmed=True)
    assert (shop.count("customers"), shop.count("orders")) == (3, 4)


def test_of_racing_confirmations_one_wins(shop):
    with shop.serve() as client:
        client.ok("kb_execute", sql=BUMP)
        racers = [client.start("kb_execute", sql=BUMP, confirmed=True) for _ in range(2)]
        assert sorted(racer.result().text.partition(":")[0] for racer in racers) == ["Committed", "Preview"]
    assert stock(shop) == 1


def test_a_call_cannot_confirm_a_preview_made_after_it_arrived():
    approvals, promise = pending.Approvals(), PreviewedChanges(1, True)
    arrived = pending.time.perf_counter() - 1
    approvals.put(b"call", promise)
    assert approvals.take(b"call", arrived) is None
    assert approvals.take(b"call", arrived + 2) == promise


def test_an_argument_does_not_lift_the_limit(shop):
    sql = "DELETE FROM customers WHERE id = 1"
    with shop.serve(MAX_AFFECTED_ROWS=2) as client:
        assert "over the limit of 2 rows (MAX_AFFECTED_ROWS)" in client.ok("kb_execute", sql=sql)
        assert "MAX_AFFECTED_ROWS" in client.error("kb_execute", sql=sql, confirmed=True)
    assert shop.count("orders") == 3


def test_skipping_confirmation_keeps_the_limit(shop):
    with shop.serve(SKIP_CONFIRM=True, MAX_AFFECTED_ROWS=19) as client:
        assert "MAX_AFFECTED_ROWS" in client.error("kb_execute", sql=TWENTY)
        client.ok("kb_execute", sql=BUMP)
    assert stock(shop) == 1


def test_a_person_may_be_required(shop):
    with shop.serve(REQUIRE_HUMAN_CONFIRM=True, SKIP_CONFIRM=True) as client:
        assert "REQUIRE_HUMAN_CONFIRM" in client.error("kb_execute", sql=BUMP, confirmed=True)
    assert stock(shop) == 0


@pytest.mark.parametrize("era", ERAS)
class TestAsking:
    def test_agreeing_lifts_the_limit_and_nothing_is_locked_meanwhile(self, shop, era):
        timeout = "" if shop.is_sqlite else "SET LOCAL lock_timeout = 500;"
        person = Person(meanwhile=lambda: shop.run(f"{timeout} UPDATE items SET stock = 0"))
        with shop.serve(person, era, MAX_AFFECTED_ROWS=5, REQUIRE_HUMAN_CONFIRM=True) as client:
            assert client.ok("kb_execute", sql=TWENTY).startswith("Committed")
        (question,) = person.questions
        assert TWENTY in question and "items: 20 updated" in question and "lifts that limit" in question
        assert stock(shop) == 20

    @pytest.mark.parametrize("answer", [("decline",), ("cancel",), ("accept", False)])
    def test_nothing_gets_around_a_no(self, shop, era, answer):
        with shop.serve(Person(*answer), era, SKIP_CONFIRM=True) as client:
            for _ in range(2):
                assert "declined" in client.error("kb_execute", sql=BUMP, confirmed=True)
        assert stock(shop) == 0

    def test_what_was_agreed_to_may_not_be_outgrown(self, shop, era):
        with shop.serve(Person(meanwhile=lambda: grow(shop, 3)), era, MAX_AFFECTED_ROWS=5) as client:
            assert "Rolled back" in client.error("kb_execute", sql=TWENTY)
        assert stock(shop) == 0


def test_a_late_yes_runs_nothing(lite, monkeypatch):
    monkeypatch.setattr(pending, "APPROVAL_SECONDS", 0)
    with lite.serve(Person()) as client:
        assert "too late" in client.error("kb_execute", sql=BUMP)
    assert stock(lite) == 0


def test_a_stateless_answer_works_once_and_only_for_its_question(shop):
    with shop.serve(Person(), "auto") as client:

        def call(sql, **answer):
            raw = client.client.session.call_tool
            return client.portal.call(
                lambda: raw("kb_execute", {"sql": sql}, allow_input_required=True, **answer)
            )

        answer = {"request_state": call(BUMP).request_state, "input_responses": YES}
        assert call(TWENTY, **answer).input_requests
        assert call(BUMP, request_state="made up", input_responses=YES).input_requests
        assert stock(shop) == 0
        assert call(BUMP, **answer).content[0].text.startswith("Committed")
        assert call(BUMP, **answer).input_requests
    assert stock(shop) == 1


def from_command_line(shop, stdin, *arguments):
    command = [*COMMAND, "call", "kb_execute", f"sql={BUMP}", *arguments]
    return subprocess.run(command, env=shop.env(), stdin=stdin, capture_output=True, text=True, timeout=60)


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("typed", "changed"), [(b"y\n", 1), (b"\n", 0)])
def test_the_call_command_asks_on_a_terminal(lite, typed, changed):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
        keys.write(typed)
        done = from_command_line(lite, stdin)
    assert "items: 1 updated" in done.stderr
    assert (stock(lite), done.returncode) == (changed, 1 - changed)


def test_without_a_terminal_the_call_command_says_what_to_do(lite):
    done = from_command_line(lite, subprocess.DEVNULL, "confirmed=true")
    assert (stock(lite), done.returncode) == (0, 1)
    assert "SKIP_CONFIRM" in done.stderr
