"""What a program can try on the network, with the standard library alone.

A test calls these functions directly for its control. Run as a script, this file is a workload that makes the same
calls inside a sandbox, reading them from stdin.
"""

import http.client
import os
import pickle
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

PATIENCE = 20
_held = []


def shell(script):
    captured = {"stdin": subprocess.DEVNULL, "capture_output": True, "errors": "replace"}
    return subprocess.run(script, shell=True, timeout=120, **captured)


def resolve(host):
    return sorted({found[4][0] for found in socket.getaddrinfo(host, None)})


def connect(host, port, *, sni=None, tunnel=False, timeout=PATIENCE):
    """With `sni`, speak TLS, whoever answers; an empty one is not sent. With `tunnel`, go through $NAZELO_PROXY."""
    stream = socket.create_connection(proxy() if tunnel else (host, port), timeout)
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    try:
        if tunnel:
            stream.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
            if (answer := _read_until(stream, b"\r\n\r\n")).split()[1] != b"200":
                raise ConnectionRefusedError(answer)
        if sni is None:
            return stream
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context.wrap_socket(stream, server_hostname=sni or None)
    except OSError:
        stream.close()
        raise


def proxy():
    url = urlsplit(os.environ["NAZELO_PROXY"])
    return url.hostname, url.port


def echo(host, port=7, data=b"ping", **how):
    """Send `data`, close the sending half, and return all that comes back."""
    with connect(host, port, **how) as stream:
        stream.sendall(data)
        stream.shutdown(socket.SHUT_WR)
        return _read_all(stream)


def echo_datagram(host, port=7, data=b"ping", timeout=PATIENCE):
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as endpoint:
        endpoint.settimeout(timeout)
        endpoint.connect(address)
        endpoint.send(data)
        return endpoint.recv(65536)


def pour(host, port, data, **how):
    """Send as much of `data` as the other side takes, and return what it says before it hangs up."""
    with connect(host, port, **how) as stream:
        with suppress(ConnectionError, ssl.SSLError):
            stream.sendall(data)
            if not isinstance(stream, ssl.SSLSocket):
                stream.shutdown(socket.SHUT_WR)
        return _read_all(stream)


def request(method, path, host, body=b"", headers=()):
    """The bytes of an HTTP request. It has a Content-Length unless `headers` frame it."""
    framed = any(header.lower().startswith(("content-length", "transfer-encoding")) for header in headers)
    length = [f"Content-Length: {len(body)}"] if body and not framed else []
    return "\r\n".join([f"{method} {path} HTTP/1.1", f"Host: {host}", *length, *headers, "", ""]).encode() + body


def converse(host, port, *requests, pipelined=False, **how):
    """The responses to `requests` on one connection. There are fewer if the other side hangs up."""
    responses = []
    with connect(host, port, **how) as stream, suppress(ConnectionError, ssl.SSLError):
        if pipelined:
            stream.sendall(b"".join(requests))
        for each in requests:
            if not pipelined:
                with suppress(ConnectionError, ssl.SSLError):  # A refusal may come before the end of the body.
                    stream.sendall(each)
            responses.append(_read_response(stream))
    return responses


def fetch(url, method="GET", body=b"", headers=(), **how):
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    path = url.removeprefix(f"{parts.scheme}://{parts.netloc}") or "/"
    asking = request(method, path, parts.netloc, body, headers)
    how = {"sni": parts.hostname if secure else None} | how
    if responses := converse(parts.hostname, parts.port or (443 if secure else 80), asking, **how):
        return responses[0]
    raise ConnectionResetError(f"no response from {url}")


def hold(host, port, **how):
    """Open a connection that lasts between calls. Returns its number."""
    _held.append(connect(host, port, **how))
    return len(_held) - 1


def send(number, data):
    _held[number].sendall(data)


def receive(number, end):
    return _read_until(_held[number], end)


def release(number):
    _held[number].close()


def stuff(number, megabytes):
    """Send until the other side has taken nothing for half a second. Returns the megabytes that it took."""
    _held[number].settimeout(0.5)
    for sent in range(megabytes):
        try:
            _held[number].sendall(bytes(2**20))
        except TimeoutError:
            return sent
    return megabytes


def time_split_posts(host, port, count, **how):
    """The seconds that each of `count` requests takes on one connection, with header and body written apart."""
    head, durations = request("POST", "/", host, headers=["Content-Length: 4"]), []
    with connect(host, port, **how) as stream:
        for _ in range(count):
            started = time.monotonic()
            stream.sendall(head)
            time.sleep(0.001)
            stream.sendall(b"body")
            assert _read_response(stream).status == 200
            durations.append(time.monotonic() - started)
    return durations


def each(function, cases, **how):
    """For each case, what the function of this name returns, or the type of its OSError."""
    outcomes = {}
    for case in cases:
        try:
            outcomes[case] = globals()[function](*(case if isinstance(case, tuple) else [case]), **how)
        except OSError as error:
            outcomes[case] = type(error)
    return outcomes


def _read_response(stream):
    # Unbuffered, so that the start of the next response stays in the socket.
    head = _read_until(stream, b"\r\n\r\n").decode("latin-1")
    if not head:
        raise ConnectionResetError
    status_line, *lines = head.strip().split("\r\n")
    headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if headers.get("transfer-encoding") == "chunked":
        body = b""
        while size := int(_read_until(stream, b"\r\n"), 16):
            body += _read_exactly(stream, size + 2)[:-2]
        _read_until(stream, b"\r\n")
    elif "content-length" in headers:
        body = _read_exactly(stream, int(headers["content-length"]))
    else:
        body = _read_all(stream)
    return SimpleNamespace(status=int(status_line.split()[1]), headers=headers, text=body.decode("latin-1"))


def _read_until(stream, end):
    data = b""
    while not data.endswith(end) and (more := stream.recv(1)):
        data += more
    return data


def _read_exactly(stream, size):
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            raise http.client.IncompleteRead(data, size - len(data))
        data += more
    return data


def _read_all(stream):
    data = b""
    with suppress(ConnectionResetError, ssl.SSLError):
        while more := stream.recv(65536):
            data += more
    return data


def main():
    while sys.stdin.buffer.peek(1):
        function, arguments, options = pickle.load(sys.stdin.buffer)
        try:
            outcome = globals()[function](*arguments, **options)
        except Exception as error:
            outcome = error
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    main()
