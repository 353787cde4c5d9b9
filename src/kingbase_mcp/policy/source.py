"""Gives each caller the engine of their policy, by POLICY_FILE as it is at that moment."""

import logging
from hashlib import sha256
from pathlib import Path

from kingbase_mcp.access import Caller
from kingbase_mcp.engines.base import CALLER_NAME, Catalog, DataSource, Engine
from kingbase_mcp.errors import Failure, Refusal, SettingsError
from kingbase_mcp.policy.backend import Backend
from kingbase_mcp.policy.closed import closed
from kingbase_mcp.policy.enforcer import Enforcer
from kingbase_mcp.policy.engine import ScopedEngine
from kingbase_mcp.policy.protection import Protections
from kingbase_mcp.policy.rules import Policy, read_policies
from kingbase_mcp.settings.server import Settings
from kingbase_mcp.settings.sources import file_stamp
from kingbase_mcp.settings.token import new_token, read_or_create_token
from kingbase_mcp.sql.syntax import Syntax

logger = logging.getLogger(__name__)

KEY_FILE = "pseudonym-key"


class PolicySource(DataSource):
    def __init__(self, engine: Engine, name: str, settings: Settings, path: Path) -> None:
        """Raises SettingsError, so that a wrong file stops the start."""
        super().__init__(engine)
        self._name, self._server, self._path = name, settings, path
        self._stamp, self._engines = file_stamp(path), dict[str, Engine]()
        self._policies: dict[str, Policy] | None = read_policies(path)
        if "policy" in settings.model_fields_set and settings.policy not in self._policies:
            raise SettingsError(
                f"POLICY: {path} has no {settings.policy!r}; it has {', '.join(self._policies)}"
            )

    def engine_for(self, caller: Caller) -> Engine:
        CALLER_NAME.set(caller.name)
        self._read_again()
        name = caller.policy or self._server.policy
        if self._policies is None:
            return self._refusing(
                "POLICY_FILE cannot be read, so no call is answered. The server's log says why."
            )
        if name not in self._policies:
            return self._refusing(f"POLICY_FILE has no policy {name[:100]!r}. The operator can add it.")
        if name not in self._engines:
            self._engines[name] = self._scoped(self._policies[name].on(self._name))
        return self._engines[name]

    async def protections(self, name: str) -> Protections:
        """For the operator."""
        policies = read_policies(self._path)
        if name not in policies:
            raise SettingsError(f"POLICY_FILE has no policy {name!r}; it has {', '.join(policies)}")
        policy = policies[name].on(self._name)
        return Protections(
            policy, await _backend(self._engine.acting_as(policy.role, policy.settings)).current()
        )

    def _read_again(self) -> None:
        has_changed = (stamp := file_stamp(self._path)) != self._stamp
        # A read can fail for a cause that passes with no change to the file.
        if has_changed or self._policies is None:
            self._stamp, self._policies, self._engines = stamp, None, {}
            try:
                self._policies = read_policies(self._path)
            except SettingsError as error:
                if has_changed:
                    logger.error("%s. Every call is refused until that is fixed.", error)

    def _scoped(self, policy: Policy) -> Engine:
        try:
            engine = self._engine.acting_as(policy.role, policy.settings)
        except Refusal as refusal:
            return self._refusing(str(refusal))
        return ScopedEngine(Enforcer(policy, _backend(engine), self._key(policy))) if policy.rules else engine

    def _key(self, policy: Policy) -> str:
        """It is kept, so that a pseudonym is the same after a restart."""
        secret = new_token()
        if any(rule.treatment == "pseudonym" for rule in policy.rules):
            try:
                secret = read_or_create_token(self._server, KEY_FILE)
            except OSError as error:
                logger.warning("Pseudonyms will change, since STATE_DIR cannot keep their key (%s).", error)
        return sha256(secret.encode()).hexdigest()[:32]

    def _refusing(self, reason: str) -> Engine:
        return RefusingEngine(self._engine, reason)  # type: ignore[abstract]


async def idle_rules(sources: dict[str, DataSource], path: Path) -> list[str]:
    """Tells of each rule that matches nothing in any database, since it is probably a typo."""
    found = []
    for name, policy in read_policies(path).items():
        idle = set(policy.rules)
        for source in sources.values() if idle else ():
            if isinstance(source, PolicySource):
                protections = await source.protections(name)
                idle -= set(protections.policy.rules).difference(protections.idle_rules())
        found += [
            f"{rule.text} in [policies.{name}] matches nothing" for rule in policy.rules if rule in idle
        ]
    return found


async def warn_of_idle_rules(sources: dict[str, DataSource], path: Path) -> None:
    try:
        for fault in await idle_rules(sources, path):
            logger.warning("POLICY_FILE: %s.", fault)
    except Failure as failure:
        logger.warning("POLICY_FILE: its rules could not be tried: %s", failure)


@closed
class RefusingEngine(Engine):
    def __init__(self, engine: Engine, reason: str) -> None:
        self._engine, self.settings, self.reason = engine, engine.settings, reason

    @property
    def syntax(self) -> Syntax:
        return self._engine.syntax

    @property
    def introduction(self) -> str:
        return self._engine.introduction

    def without_rules(self) -> Engine:
        return self

    @property
    def catalog(self) -> Catalog:  # type: ignore[override]
        raise Refusal(self.reason)


def _backend(engine: Engine) -> Backend:
    if engine.settings.sqlite_path:
        from kingbase_mcp.policy.sqlite import SqliteBackend

        return SqliteBackend(engine)  # type: ignore[arg-type]
    from kingbase_mcp.policy.postgres import PostgresBackend

    return PostgresBackend(engine)  # type: ignore[arg-type]
