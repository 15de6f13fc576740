"""Small servers that log whatever reaches them before they answer it."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal, NamedTuple

from lab import _logs
from lab._layout import ARRIVALS

Handler = Callable[[socket.socket], object]


class Arrival(NamedTuple):
    """Something that reached a server: a completed handshake, bytes for an echo, or an HTTP request."""

    kind: Literal["connection", "data", "datagram", "request"]
    address: str
    port: int
    peer: str
    bytes: int = 0
    """Of data, of a datagram, or of a request's body."""
    method: str | None = None
    path: str | None = None
    headers: dict[str, str] | None = None
    """By lower-case name."""


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def bind(listener: socket.socket, address: str, port: int) -> socket.socket:
    if listener.type == socket.SOCK_STREAM:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.bind((address, port))
    if listener.type == socket.SOCK_STREAM:
        listener.listen(socket.SOMAXCONN)
    return listener


def in_background(function: Callable[..., object], *arguments: Any) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()


def accept(listener: socket.socket, handler: Handler, tls: ssl.SSLContext | None = None) -> None:
    """Give each connection to `handler` in a thread of its own, until `listener` is shut down."""
    with suppress(OSError):
        while True:
            connection, peer = listener.accept()
            _log("connection", connection, peer[0])
            in_background(_handle, connection, handler, tls)


def echo(connection: socket.socket) -> None:
    peer = connection.getpeername()[0]
    while data := connection.recv(65536):
        _log("data", connection, peer, bytes=len(data))
        connection.sendall(data)


def echo_datagrams(listener: socket.socket) -> None:
    while True:
        data, peer = listener.recvfrom(65536)
        _log("datagram", listener, peer[0], bytes=len(data))
        listener.sendto(data, peer)


def web(connection: socket.socket) -> None:
    _Greeter(connection, connection.getpeername(), None)  # type: ignore[arg-type]


class _Greeter(BaseHTTPRequestHandler):
    """Answers any request with 200 and `Hello from HOST`."""

    protocol_version = "HTTP/1.1"

    def greet(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = {"method": self.command, "path": self.path, "headers": headers}
        _log("request", self.connection, self.client_address[0], bytes=self._read_body(), **request)
        body = f"Hello from {headers.get('host')}\n".encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = greet

    def log_message(self, format: str, *args: Any) -> None:
        """The arrivals are the log."""

    def _read_body(self) -> int:
        if "Transfer-Encoding" not in self.headers:
            return len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        size = 0
        while length := int(self.rfile.readline().split(b";")[0] or b"0", 16):
            size += len(self.rfile.read(length))
            self.rfile.readline()
        while self.rfile.readline().strip():
            pass  # Trailers.
        return size


def _handle(connection: socket.socket, handler: Handler, tls: ssl.SSLContext | None) -> None:
    # Clients that hang up, or that a filter cuts off, are the lab's daily business.
    with suppress(OSError), tls.wrap_socket(connection, server_side=True) if tls else connection as stream:
        handler(stream)


def _log(kind: Any, receiver: socket.socket, peer: str, **details: Any) -> None:
    address, port = receiver.getsockname()[:2]
    _logs.append(ARRIVALS, Arrival(kind, address, port, peer, **details)._asdict())
