"""Listening, and stopping in good order."""

import asyncio
import os
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import uvicorn

from kingbase_mcp import NAME, __version__
from kingbase_mcp.errors import SettingsError
from kingbase_mcp.server.service import Service
from kingbase_mcp.settings.connection import Address
from kingbase_mcp.settings.http import HttpSettings
from kingbase_mcp.transport.http.app import Application
from kingbase_mcp.transport.http.authentication import Authentication
from kingbase_mcp.transport.http.console import ClientConfigurations, Console
from kingbase_mcp.transport.http.perimeter import in_both_families
from kingbase_mcp.transport.http.protocol import Protocol

KEEP_ALIVE_SECONDS = 75
"""Longer than a load balancer's usual 60, so that it never reuses a connection just as we close it."""
ARRIVAL_SECONDS = 0.05
"""From a connection to the request on it."""
LAST_REPLIES_SECONDS = 1


async def serve_http(service: Service, configurations: ClientConfigurations) -> None:
    """Serves until it is cancelled, which SIGTERM and SIGINT do."""
    settings = service.settings
    with _bind(settings) as listener:
        address, port = listener.getsockname()[:2]
        authentication = Authentication(settings)
        application = Application(service, authentication, Console(configurations))
        web = _web_server(application, settings)
        async with application.endpoints.running():
            await web.startup([listener])
            print(announcement(settings, Address(address, port), authentication), file=sys.stderr, flush=True)
            with suppress(asyncio.CancelledError):
                await web.main_loop()
            with suppress(asyncio.CancelledError):  # A second signal ends the wait.
                await _close_port(web, listener)
                await application.traffic.drain(settings.shutdown_timeout_ms / 1000)
            await _stop(web, application)


async def _close_port(web: uvicorn.Server, listener: socket.socket) -> None:
    """A load balancer can send a refused connection to another replica, but not one that was reset.

    So those that the kernel has let in already are served.
    """
    loop, waiting = asyncio.get_running_loop(), []
    loop.remove_reader(listener)
    await asyncio.sleep(ARRIVAL_SECONDS)
    with suppress(OSError):
        while True:
            waiting.append(listener.accept()[0])
    web.servers[0].close()
    protocol = partial(Protocol, web.config, web.server_state, {})
    adopted = (loop.connect_accepted_socket(protocol, each, ssl=web.config.ssl) for each in waiting)
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*adopted, return_exceptions=True), LAST_REPLIES_SECONDS)
    await asyncio.sleep(ARRIVAL_SECONDS)


async def _stop(web: uvicorn.Server, application: Application) -> None:
    application.traffic.cancel()
    await application.traffic.drain(LAST_REPLIES_SECONDS)
    application.endpoints.sessions.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(web.shutdown(), LAST_REPLIES_SECONDS)


def _bind(settings: HttpSettings) -> socket.socket:
    host, port = settings.mcp_host.strip("[]"), settings.mcp_port
    try:
        if ":" in host:
            listener = socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=host == "::")
        else:
            listener = socket.create_server((socket.gethostbyname(host), port))
    except (OSError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else "no such address"
        raise SettingsError(f"MCP_HOST, MCP_PORT: cannot listen on {host} port {port}: {cause}") from None
    # Connections inherit these. Without the first, a reply's body waits 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def _web_server(application: Application, settings: HttpSettings) -> uvicorn.Server:
    config = uvicorn.Config(
        application.asgi,
        interface="asgi3",
        http=Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        proxy_headers=bool(settings.mcp_trusted_proxies),
        forwarded_allow_ips=in_both_families(settings.mcp_trusted_proxies),
    )
    config.load()
    config.ssl = _tls(settings)
    web = uvicorn.Server(config)
    web.lifespan = config.lifespan_class(config)
    return web


def _tls(settings: HttpSettings) -> ssl.SSLContext | None:
    if not settings.mcp_tls_cert:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # With no password at all, OpenSSL would ask for one on the terminal.
        context.load_cert_chain(settings.mcp_tls_cert, settings.mcp_tls_key, password="")
    except ssl.SSLError:
        problem = "should be a PEM certificate and the unencrypted key that belongs to it"
        raise SettingsError(f"MCP_TLS_CERT, MCP_TLS_KEY: {problem}") from None
    except OSError as error:
        raise SettingsError(f"MCP_TLS_CERT, MCP_TLS_KEY: cannot read them: {error.strerror}") from None
    return context


def announcement(settings: HttpSettings, address: Address, authentication: Authentication) -> str:
    scheme = "https" if settings.mcp_tls_cert else "http"
    text = (
        f"{NAME} {__version__} serves MCP at {scheme}://{address}/mcp and a console at {scheme}://{address}/"
    )
    if token := authentication.generated_token:
        # Browsers do not open 0.0.0.0. They send no fragment, so the token reaches no proxy's log.
        local = Address("localhost", address.port) if address.host in ("0.0.0.0", "::") else address
        text += (
            f"\nSign in to the console: {scheme}://{local}/#token={quote(token, safe='')}"
            f"\nClients send this header:\nAuthorization: Bearer {token}"
        )
    return text
