"""Opens connections, to whichever host will do. Logging in blocks, so it runs beside the event loop."""

import asyncio
import time
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from threading import Thread, Timer

from kingbase_mcp.engines.postgres.dialect import Dialect
from kingbase_mcp.engines.postgres.wire.connection import IDLE_SECONDS, Connection
from kingbase_mcp.engines.postgres.wire.login import STARTING, WRONG_PASSWORD, Login, LoginRefused, log_in
from kingbase_mcp.engines.postgres.wire.probe import ServerFacts, probe
from kingbase_mcp.errors import Unavailable
from kingbase_mcp.settings.connection import Address, ConnectionSettings

CONNECT_SECONDS = 10
"""For all hosts together, though each gets at least the next."""
HOST_SECONDS = 2
RESTART_SECONDS = 3
"""How long a server that says that it is starting is given to finish."""
EARLY_SECONDS = 0.4
"""From the start of the early connection, about as long as importing the SDK takes anyway."""
PROBE_SECONDS = 2

Opening = Future[tuple[Login, ServerFacts]]


class _WrongRole(Unavailable):
    """A primary where a standby is wanted, or the reverse."""


class Connector:
    def __init__(self, settings: ConnectionSettings) -> None:
        self.dialect: Dialect | None = None
        """That of the newest connection."""
        self.route: dict[str, str] = {}
        """How that one was made, for a person to read."""
        self._settings = settings
        self._addresses = settings.addresses
        self._target: str = settings.db_target_session_attrs
        self._seconds = max(CONNECT_SECONDS / len(self._addresses), HOST_SECONDS)
        self._early: list[Opening] = []
        self._early_until = 0.0
        self._expiry = Timer(IDLE_SECONDS, self.close)
        self._has_logged_in = False

    def start_early(self) -> None:
        self._early, self._early_until = [self._start(write=False)], time.monotonic() + EARLY_SECONDS
        self._expiry.daemon = True
        self._expiry.start()

    def early_dialect(self) -> Dialect | None:
        """Waits a moment for the early connection, and longer only for a server that has let it in."""
        if not self.dialect:
            wait(self._early, max(self._early_until - time.monotonic(), 0))
            if self._has_logged_in:
                wait(self._early, max(self._early_until + PROBE_SECONDS - time.monotonic(), 0))
        return self.dialect

    async def connect(self, write: bool) -> Connection:
        # The database may have come up since an early attempt failed.
        if (early := self._claim_early()) and not (early.done() and early.exception()):
            connection = await self._finish(early)
            if not (write and connection.standby):
                connection.needs_ping = True
                return connection
            connection.close()
        return await self._finish(self._start(write))

    def close(self) -> None:
        if early := self._claim_early():
            early.add_done_callback(_discard)

    def _claim_early(self) -> Opening | None:
        self._expiry.cancel()
        with suppress(IndexError):  # A pop is atomic, and the timer's thread may want it too.
            return self._early.pop()
        return None

    async def _finish(self, opening: Opening) -> Connection:
        # Sockets have timeouts of their own, but looking up a name has none.
        seconds = self._seconds * len(self._addresses) + RESTART_SECONDS
        try:
            login, findings = await asyncio.wait_for(asyncio.wrap_future(opening), seconds)
        except BaseException as error:
            opening.add_done_callback(_discard)
            if isinstance(error, TimeoutError):
                raise Unavailable(f"Timeout: no connection in {seconds:.0f} s. Check DB_HOST.") from None
            raise
        return Connection(login.hand_over(), login.cancel_key, findings)

    def _start(self, write: bool) -> Opening:
        def run() -> None:
            try:
                opening.set_result(self._open_any(write))
            except Exception as error:
                opening.set_exception(error)

        opening: Opening = Future()
        opening.set_running_or_notify_cancel()
        # A daemon, so that a host which does not answer cannot keep the process from ending.
        Thread(target=run, daemon=True).start()
        return opening

    def _open_any(self, write: bool) -> tuple[Login, ServerFacts]:
        patient_until = time.monotonic() + RESTART_SECONDS
        while True:
            problems, states = [], set()
            attempts = [(address, self._target) for address in self._addresses]
            for address, target in attempts:
                try:
                    return self._open(address, write, target)
                except Unavailable as failure:
                    if isinstance(failure, _WrongRole) and target.startswith("prefer-"):
                        attempts.append((address, "any"))
                        continue
                    problems.append(f"Cannot {'write' if write else 'connect'} to {address}: {failure}")
                    states.add(failure.sqlstate if isinstance(failure, LoginRefused) else "")
                if WRONG_PASSWORD in states:  # Repeating it can lock the account.
                    raise Unavailable("\n".join(problems))
            if STARTING not in states or time.monotonic() > patient_until:
                raise Unavailable("\n".join(problems))
            time.sleep(0.1)

    def _open(self, address: Address, write: bool, target: str) -> tuple[Login, ServerFacts]:
        with ExitStack() as on_failure:
            login = on_failure.enter_context(log_in(self._settings, address, self._seconds))
            self._has_logged_in = True
            findings = probe(login, self.dialect)
            if write and findings.standby:
                raise Unavailable("it is a standby, which is read-only. DB_HOST should list the primary too.")
            role = "standby" if findings.standby else "primary"
            if target != "any" and not target.endswith(role) and not (write and target == "prefer-standby"):
                raise _WrongRole(f"it is a {role}, and DB_TARGET_SESSION_ATTRS asks for a {target}.")
            on_failure.pop_all()
        # The host that answered is asked first from now on, so that a dead one costs its timeout once.
        self._addresses = [address, *(other for other in self._addresses if other != address)]
        self.dialect = findings.dialect
        self.route = {
            "server": str(address) + ("" if findings.direct else ", through a pooler"),
            "TLS": login.tls or "off",
            "login": login.method,
        }
        return login, findings


def _discard(opening: Opening) -> None:
    if not opening.exception():
        opening.result()[0].close()
