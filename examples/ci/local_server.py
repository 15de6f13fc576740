"""Serves HTTP on a free port at the address of the default route's interface. Prints its URL; ends with its stdin."""

import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


with socket.socket(type=socket.SOCK_DGRAM) as route:
    route.connect(("203.0.113.1", 9))  # Sends nothing: it only makes the kernel choose a source address.
    address = route.getsockname()[0]

# HTTPServer would look its own name up in the DNS.
server = TCPServer((address, 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(f"http://{address}:{server.server_address[1]}", flush=True)
sys.stdin.read()
