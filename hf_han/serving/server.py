"""Run an ASGI application on uvicorn, with the defaults of `hf-han serve`."""

import ipaddress
import socket
from collections.abc import Callable, Sequence

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

_SHUTDOWN_TIMEOUT_SECONDS = 30  # A client that never completes its request must not prevent the shutdown.
# Longer than the idle timeout of common load balancers, which otherwise reuse a connection just as it closes.
_KEEP_ALIVE_TIMEOUT_SECONDS = 75


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a bound socket. It refuses connections until a `Server` listens on it."""
    server_socket = None
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        server_socket = socket.socket(family, kind, protocol)
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server_socket.bind(address)
    except OSError as error:
        if server_socket:
            server_socket.close()
        raise OSError(f"Cannot listen on host {host!r}, port {port}: {error.strerror}.") from error
    return server_socket


def is_loopback(server_socket: socket.socket) -> bool:
    return ipaddress.ip_address(server_socket.getsockname()[0]).is_loopback


class Server(uvicorn.Server):
    """Calls `on_ready(url)` once it accepts connections. SIGTERM and SIGINT let the open requests finish."""

    def __init__(
        self,
        app: ASGIApp,
        server_socket: socket.socket,
        on_ready: Callable[[str], object],
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        address, port = server_socket.getsockname()[:2]
        host = f"[{address}]" if ":" in address else address
        if allowed_hosts or is_loopback(server_socket):
            # Otherwise a web page could reach a loopback server through DNS rebinding.
            app = TrustedHostMiddleware(app, [host, "localhost", "127.0.0.1", *allowed_hosts], www_redirect=False)
        config = uvicorn.Config(
            app,
            ws="none",
            log_config=None,
            access_log=False,  # A URL could hold a user's text.
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)
        self._socket, self._on_ready, self._url = server_socket, on_ready, f"http://{host}:{port}"

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([self._socket])
        self._on_ready(self._url)
