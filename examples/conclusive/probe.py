"""Sends a GET to each URL, and prints OPEN if anything answers or BLOCKED with what happened instead."""

import http.client
import sys
from urllib.parse import urlsplit

TIMEOUT_S = 2
CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


def probe(url):
    parts = urlsplit(url)
    connection = CONNECTIONS[parts.scheme](parts.netloc, timeout=TIMEOUT_S)
    try:
        connection.request("GET", parts.path or "/")
        connection.getresponse().read()
    except OSError as error:
        return f"BLOCKED({type(error).__name__})"
    finally:
        connection.close()
    return "OPEN"


for url in sys.argv[1:]:
    print(url, probe(url), flush=True)
