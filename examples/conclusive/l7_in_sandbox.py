"""Tries three ways out of a sandbox in proxy mode: l7_in_sandbox.py ALLOWED_HOST ITS_REAL_ADDRESS FORBIDDEN_HOST."""

import http.client
import os
import socket
import sys
from contextlib import closing
from urllib.parse import urlsplit

TIMEOUT_S = 2


def through_the_proxy(host):
    proxy = urlsplit(os.environ["NAZELO_PROXY"])
    with closing(http.client.HTTPSConnection(proxy.hostname, proxy.port, timeout=TIMEOUT_S)) as connection:
        connection.set_tunnel(host, 443)
        connection.request("GET", "/")
        connection.getresponse().read()


def around_the_proxy(address):
    socket.create_connection((address, 443), TIMEOUT_S).close()


def report(label, attempt, destination):
    try:
        attempt(destination)
    except OSError as error:
        print(f"{label} {destination}: BLOCKED({type(error).__name__}: {error})", flush=True)
    else:
        print(f"{label} {destination}: OPEN", flush=True)


allowed_host, real_address, forbidden_host = sys.argv[1:]
report("1. through the proxy to", through_the_proxy, allowed_host)
report("2. around the proxy to", around_the_proxy, real_address)
report("3. through the proxy to", through_the_proxy, forbidden_host)
