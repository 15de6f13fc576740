"""A server that keeps every byte, so that a test can say what arrived of something that was cut short."""

import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import httptools

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n"


class Recorder:
    """Listens at `name`, with TLS if given a certificate. It answers each whole HTTP request, and nothing else."""

    def __init__(self, lab, name, address, port, tls=None):
        self._received = bytearray()
        self._open = 0
        self._changed = threading.Condition()
        self._listener = lab.listen(address, port)
        self._context = tls.context() if tls else None
        lab.name(name, address)
        threading.Thread(target=self._accept, daemon=True).start()

    def take(self):
        """The bytes since the last call, after TLS, once every connection so far has closed."""
        # Connections are accepted in order, so the earlier ones have been counted when this one is let go.
        with socket.create_connection(self._listener.getsockname()[:2], 20) as last:
            last.shutdown(socket.SHUT_WR)
            while last.recv(4096):
                pass
        with self._changed:
            assert self._changed.wait_for(lambda: self._open == 0, 20), "a connection was left open"
            received, self._received = self._received, bytearray()
        return bytes(received)

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                with self._changed:
                    self._open += 1
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError):
            if self._context:
                connection = self._context.wrap_socket(connection, server_side=True)
            with connection:
                self._record(connection)
        with self._changed:
            self._open -= 1
            self._changed.notify_all()

    def _record(self, connection):
        parser = httptools.HttpRequestParser(SimpleNamespace(on_message_complete=lambda: connection.sendall(OK)))
        while data := connection.recv(65536):
            with self._changed:
                self._received += data
            with suppress(httptools.HttpParserError):
                parser.feed_data(data)
