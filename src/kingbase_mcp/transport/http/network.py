"""Turns a request away for where it comes from: its network, the name that it used, or its page."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import mcp_types as types
from starlette.requests import Request
from starlette.responses import Response

from kingbase_mcp.settings.http import HOST, HttpSettings
from kingbase_mcp.transport.sdk_adapter import encode, error_reply

RETRY_SOON = {"Retry-After": "1"}


class Rejection(Exception):
    """Its body is a JSON-RPC error, which MCP clients show and people can read."""

    def __init__(self, status: int, problem: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(problem)
        self.status = status
        self.headers = headers or {}
        self.request_id: types.RequestId | None = None

    def response(self) -> Response:
        code = types.INTERNAL_ERROR if self.status >= 500 else types.INVALID_REQUEST
        body = encode(error_reply(self.request_id, code, str(self)))
        return Response(body, self.status, self.headers, "application/json")


_is_host = re.compile(HOST, re.ASCII).fullmatch


class NetworkChecks:
    def __init__(self, settings: HttpSettings, authenticated: bool) -> None:
        self._networks = [ip_network(network) for network in settings.mcp_allowed_networks]
        self._origins = settings.mcp_allowed_origins
        self._hosts = {"localhost", settings.mcp_host.lower(), *settings.mcp_allowed_hosts}
        # A page that rebinds its name to our address has no token, so with tokens any name is safe.
        self._any_host = "*" in self._hosts or (authenticated and not settings.mcp_allowed_hosts)

    def check_network(self, request: Request) -> None:
        if self._networks:
            address = _address(request.client.host if request.client else "")
            if not address or not any(address in network for network in self._networks):
                raise Rejection(403, f"The address {address or '(unknown)'} is not in MCP_ALLOWED_NETWORKS.")

    def check_host_and_origin(self, request: Request) -> None:
        # Browsers always send a Host. A load balancer's HTTP/1.0 probe may not.
        host = request.headers.get("host", "localhost").lower()
        if not _is_host(host):
            raise Rejection(400, "The Host header is not a name or address.")
        name = _without_port(host)
        if not (self._any_host or name in self._hosts or host in self._hosts or _address(name)):
            raise Rejection(421, f"The name {name[:255]} is not in MCP_ALLOWED_HOSTS.")
        origin = request.headers.get("origin", "").lower()
        if origin and origin not in self._origins and not _same_site(origin, host):
            raise Rejection(403, f"The origin {origin[:255]} is not in MCP_ALLOWED_ORIGINS.")


def in_both_families(networks: Sequence[str]) -> list[str]:
    """To a socket that listens on `::`, the peer 10.0.0.7 is ::ffff:10.0.0.7."""
    ipv4 = (network for network in map(ip_network, networks) if network.version == 4)
    return [*networks, *(f"::ffff:{each.network_address}/{96 + each.prefixlen}" for each in ipv4)]


def _same_site(origin: str, host: str) -> bool:
    """Another page on this machine passes too, but a browser holds it back unless CORS names it."""
    site = origin.partition("://")[2]
    return site == host or (_is_loopback(site) and _is_loopback(host))


def _is_loopback(host: str) -> bool:
    name = _without_port(host)
    return address.is_loopback if (address := _address(name)) else name == "localhost"


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


@lru_cache(maxsize=256)
def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address
