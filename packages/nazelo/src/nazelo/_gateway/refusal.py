"""Why something did not go out."""

# The gateway's own reasons. Every other one is the policy's.
MALFORMED = "MALFORMED_REQUEST"
NO_ROUTE = "NO_ROUTE"
LOOKUP_FAILED = "LOOKUP_FAILED"
UNREACHABLE = "UPSTREAM_UNREACHABLE"
BAD_CERTIFICATE = "UPSTREAM_CERTIFICATE_INVALID"
BAD_RESPONSE = "UPSTREAM_RESPONSE_INVALID"
PARENT_REFUSED = "PARENT_PROXY_REFUSED"
HANDSHAKE_FAILED = "CLIENT_HANDSHAKE_FAILED"
TOO_MANY_CONNECTIONS = "TOO_MANY_CONNECTIONS"
TOO_MANY_NAMES = "TOO_MANY_NAMES"
TOO_MANY_DESTINATIONS = "TOO_MANY_DESTINATIONS"
FAILED = "GATEWAY_FAILED"


class RefusedError(Exception):
    """Ends one request or connection. The client may be shown `detail`, so it holds nothing from outside."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.status = status
        self.reason = reason
        self.detail = detail

    def response(self, *, closing: bool, with_body: bool = True) -> bytes:
        body = f"nazelo: {self}\n".encode()
        head = (
            f"HTTP/1.1 {self.status} {self.reason}\r\n"
            f"X-Nazelo-Reason: {self.reason}\r\n"
            "Content-Type: text/plain; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\n"
            f"Connection: {'close' if closing else 'keep-alive'}\r\n\r\n"
        )
        return head.encode() + (body if with_body else b"")


def malformed(detail: str, status: int = 400) -> RefusedError:
    return RefusedError(status, MALFORMED, detail)


def bad_gateway(reason: str, detail: str) -> RefusedError:
    return RefusedError(502, reason, detail)
