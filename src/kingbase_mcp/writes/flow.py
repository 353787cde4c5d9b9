"""The one way that every write goes: mode, preview, confirmation, audit, limit, commit."""

import secrets
from collections.abc import Callable
from hashlib import sha256
from time import perf_counter
from typing import NamedTuple

from kingbase_mcp.access import Mode
from kingbase_mcp.engines.base import Checked
from kingbase_mcp.engines.writing import failing_statement_named
from kingbase_mcp.errors import DatabaseError, Failure, Refusal, Unavailable
from kingbase_mcp.model.changes import Basis, Effects, count_of
from kingbase_mcp.render.preview import outcome_text, preview_text, question_text
from kingbase_mcp.tools.base import Call, Person, Reply
from kingbase_mcp.writes.approvals import APPROVAL_SECONDS, Approvals, PreviewedChanges

UNCHANGED = "Nothing was changed."
NOT_RUN = f"Not run: there was no unused preview of this call from the last {APPROVAL_SECONDS // 60} minutes."
CONFIRM = "Show this to the user. If they agree, repeat the call with confirmed: true."
CONNECTION_FAULTS = ("08", "57P")
"""SQLSTATEs with which a proxy may answer a commit whose outcome it does not know."""


class Ceiling(NamedTuple):
    """The most rows that the real run may affect."""

    rows: int
    reason: str


class WriteFlow:
    def __init__(self, announce: Callable[[Call], None]) -> None:
        """`announce` puts a call in the audit log as about to write, or raises a Refusal."""
        self._announce, self._approvals = announce, Approvals()

    async def run(self, call: Call, checked: Checked, confirmed: bool) -> Reply:
        settings, approvals = call.engine.settings, self._approvals
        call.statement = call.statement or "; ".join(statement.text for statement in checked.statements)
        checked.require(call.mode)
        if checked.level is Mode.READONLY:
            raise Refusal("This changes nothing. Run it with kb_query.")
        if call.person and call.person.is_reachable():
            call.confirmation, promise = "elicitation", await _ask(call, checked, call.person, approvals)
        elif settings.require_human_confirm:
            raise Refusal(
                "REQUIRE_HUMAN_CONFIRM is on, and this client cannot ask a person (MCP elicitation)."
            )
        elif settings.skip_confirm:
            call.confirmation, promise = "skipped", PreviewedChanges(0, measured=False)
        elif confirmed and (taken := approvals.take(_key(call, checked), call.began)):
            call.confirmation, promise = "argument", taken
        else:
            return await _offer(call, checked, confirmed, approvals)
        self._announce(call)
        by_person = call.confirmation == "elicitation"
        return await _execute(call, checked, _ceiling(promise, settings.max_affected_rows, by_person))


async def _offer(call: Call, checked: Checked, confirmed: bool, approvals: Approvals) -> Reply:
    """The preview, for a client that confirms by calling again."""
    effects, settings = await _preview(call, checked), call.engine.settings
    excess = _excess(effects, settings.max_affected_rows)
    if excess and effects.basis is not Basis.ESTIMATED:
        approvals.take(_key(call, checked), perf_counter())
        closing = f"{excess}, and confirmed: true does not lift that. Change fewer rows at a time."
        if confirmed:
            raise Refusal(preview_text(effects, closing, settings.character_limit))
    else:
        approvals.put(_key(call, checked), _promise(effects), call.party)
        warning = excess and f"{excess}. If the real run is too, it is rolled back."
        closing = " ".join(filter(None, [NOT_RUN if confirmed else "", warning, CONFIRM]))
    call.outcome = "preview"
    return Reply(preview_text(effects, closing, settings.character_limit))


async def _ask(call: Call, checked: Checked, person: Person, approvals: Approvals) -> PreviewedChanges:
    answer = person.earlier_answer()
    promise = answer and approvals.take(_key(call, checked, answer.ticket), call.began)
    if answer and (promise or not answer.agreed):
        agreed = answer.agreed
    else:
        effects, settings = await _preview(call, checked), call.engine.settings
        excess = _excess(effects, settings.max_affected_rows)
        preview = preview_text(
            effects, excess and f"{excess}. Agreeing lifts that limit.", settings.character_limit
        )
        ticket = secrets.token_urlsafe()
        approvals.put(key := _key(call, checked, ticket), _promise(effects), call.party)
        agreed = await person.ask(question_text(checked, call.database, preview), ticket)
        promise = approvals.take(key, perf_counter())
    if not agreed:
        call.outcome = "declined"
        raise Refusal(f"The user declined. {UNCHANGED} Do not try again unless they ask.")
    if not promise:
        raise Refusal(f"The answer came too late. {UNCHANGED} Repeat the call to ask again.")
    return promise


async def _preview(call: Call, checked: Checked) -> Effects:
    try:
        with failing_statement_named(checked):
            effects = await call.engine.writer.preview(checked)
    except (DatabaseError, Unavailable) as failure:
        failure.add_note(UNCHANGED)
        raise
    call.rows = None if effects.basis is Basis.NONE else effects.rows
    return effects


async def _execute(call: Call, checked: Checked, ceiling: Ceiling) -> Reply:
    is_atomic = True

    def before_commit(rows: int | None) -> None:
        nonlocal is_atomic
        call.rows, is_atomic = rows, rows is not None
        if rows and rows > ceiling.rows:
            raise Refusal(f"Rolled back: it affected {count_of(rows)}, {ceiling.reason}. {UNCHANGED}")
        call.wrote, call.outcome = True, "unknown"

    try:
        with failing_statement_named(checked):
            effects = await call.engine.writer.execute(checked, call.budget(), before_commit)
    except (DatabaseError, Unavailable) as failure:
        is_verdict = isinstance(failure, DatabaseError) and not failure.sqlstate.startswith(CONNECTION_FAULTS)
        if call.wrote and not is_verdict:
            raise Failure(
                f"{failure} That was during the commit, so the outcome is unknown: the write may or may not "
                "have been made. Check the data before running it again."
            ) from None
        call.outcome = "error"
        if is_atomic:
            failure.add_note(UNCHANGED)
        raise
    # The audit log tells what became of the write, whatever a declared handler does next.
    call.outcome = "ok"
    return Reply(outcome_text(effects, call.budget()))


def _promise(effects: Effects) -> PreviewedChanges:
    return PreviewedChanges(effects.rows, effects.basis is Basis.MEASURED)


def _excess(effects: Effects, limit: int) -> str:
    return f"That is over the limit of {count_of(limit)} (MAX_AFFECTED_ROWS)" if effects.rows > limit else ""


def _ceiling(promise: PreviewedChanges, limit: int, by_person: bool) -> Ceiling:
    tolerated = promise.rows + promise.rows // 10
    if (promise.measured and tolerated < limit) or (by_person and promise.rows > limit):
        return Ceiling(tolerated, f"over 10% more than the {promise.rows} of its preview. Preview it again")
    return Ceiling(limit, f"over the limit of {limit} (MAX_AFFECTED_ROWS). Change fewer at a time")


def _key(call: Call, checked: Checked, ticket: str = "") -> bytes:
    """What a confirmation has to match."""
    texts = [statement.text for statement in checked.statements]
    facts = call.caller.name, call.tool, call.database, texts, checked.params, checked.schema, ticket
    return sha256(ascii(facts).encode()).digest()
