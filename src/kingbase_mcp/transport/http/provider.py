"""JWTs from an identity provider."""

import asyncio
import json
import logging
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

import jwt

from kingbase_mcp.access import Caller, Mode
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.settings.sources import read_text
from kingbase_mcp.transport.http.network import Rejection

logger = logging.getLogger(__name__)

SCOPES = {f"db:{mode}": mode for mode in Mode}
POLICY_SCOPE = "policy:"
CLOCK_SKEW_SECONDS = 5
FETCH_SECONDS = 5
KEEP_KEYS_SECONDS = 300
RETRY_SECONDS = 10
"""Anybody can send a token that no key fits, and must not make us flood the provider."""
RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
NO_KEYS = 'MCP_JWKS: should be JSON, {"keys": [...]}, with a public signing key'


class IdentityProvider:
    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._source = str(settings.mcp_jwks)
        is_url = self._source.startswith(("https://", "http://"))
        # Its own cache would refuse everybody while the provider is down, and ask again on every request.
        self._client = (
            jwt.PyJWKClient(self._source, cache_jwk_set=False, timeout=FETCH_SECONDS) if is_url else None
        )
        # A wrong file stops the start. A provider that is down must not.
        self._keys = [] if is_url else self._load_keys()
        if not (is_url or self._keys):
            raise SettingsError(NO_KEYS)
        self._tried = float("-inf")
        self._refreshing = asyncio.Lock()

    async def identify(self, token: str) -> Caller | None:
        try:
            key_id = jwt.get_unverified_header(token).get("kid")
        except jwt.PyJWTError:
            return None
        if monotonic() - self._tried > KEEP_KEYS_SECONDS:
            await self._refresh()
        try:
            try:
                claims = self._verify(token, key_id)
            except jwt.InvalidSignatureError:  # The provider may have a new key, even under an old id.
                await self._refresh()
                claims = self._verify(token, key_id)
            return self._caller(claims)
        except jwt.PyJWTError as error:
            if not self._keys:
                problem = "The identity provider's keys (MCP_JWKS) cannot be read; the log says why."
                raise Rejection(503, problem) from None
            logger.warning("Refused a JWT: %s", type(error).__name__)
            return None

    def _verify(self, token: str, key_id: str | None) -> dict[str, Any]:
        for key in (key for key in self._keys if key_id in (None, key.key_id)):
            with suppress(jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                return jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    issuer=self._settings.mcp_jwt_issuer,
                    audience=self._settings.mcp_jwt_audience,
                    leeway=CLOCK_SKEW_SECONDS,
                    options={"require": ["exp"]},
                )
        raise jwt.InvalidSignatureError

    def _caller(self, claims: dict[str, Any]) -> Caller:
        if not (name := claims.get(self._settings.mcp_jwt_name_claim)):
            raise jwt.MissingRequiredClaimError(self._settings.mcp_jwt_name_claim)
        grants = (claims.get(claim) for claim in ("scope", "scp", "roles"))
        words = [
            word for grant in grants for word in (grant if isinstance(grant, list) else str(grant).split())
        ]
        modes = [mode for scope, mode in SCOPES.items() if scope in words]
        scopes = {word for word in map(str, words) if word.startswith(POLICY_SCOPE)}
        if len(scopes) > 1 or POLICY_SCOPE in scopes:
            raise Rejection(403, f"The token should name one data policy, as {POLICY_SCOPE}NAME.")
        policy = next((scope.removeprefix(POLICY_SCOPE) for scope in scopes), None)
        # The prefix keeps the provider's "ann" out of the sessions of the tokens file's.
        return Caller(f"jwt:{name}", max(modes, default=self._settings.mcp_jwt_access_mode), policy)

    async def _refresh(self) -> None:
        async with self._refreshing:
            if monotonic() - self._tried > RETRY_SECONDS:
                self._tried = monotonic()
                try:
                    self._keys = await asyncio.to_thread(self._load_keys)
                    if not self._keys:
                        logger.error(NO_KEYS)
                except SettingsError as error:
                    logger.error("%s", error)

    def _load_keys(self) -> list[jwt.PyJWK]:
        """A set with no usable key is an answer too: the provider has withdrawn those that we hold."""
        try:
            document = (
                self._client.fetch_data() if self._client else json.loads(read_text(Path(self._source)))
            )
            found = jwt.PyJWKSet([each for key in document["keys"] for each in _by_algorithm(key)]).keys
        except jwt.PyJWKSetError:
            return []
        except (SettingsError, OSError, jwt.PyJWKClientConnectionError) as error:
            raise SettingsError(f"MCP_JWKS: {error}") from None
        except (KeyError, TypeError, ValueError, jwt.PyJWTError):
            raise SettingsError(NO_KEYS) from None
        # A key set is public, so a symmetric key in it would let anybody sign.
        return [key for key in found if key.key_type != "oct" and key.public_key_use != "enc"]


def _by_algorithm(key: Any) -> list[Any]:
    """An RSA key that names no algorithm is good for all of RSA's, where PyJWT would allow only RS256."""
    if isinstance(key, dict) and key.get("kty") == "RSA" and not key.get("alg"):
        return [key | {"alg": algorithm} for algorithm in RSA_ALGORITHMS]
    return [key]
