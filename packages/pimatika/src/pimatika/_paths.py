"""Path prefixes.

The server receives a path exactly as it was judged, and servers differ in how they decode and tidy one. So a path
lies under a prefix only if it starts with it literally and no known reading of the rest climbs back out.
"""

import re

MAX_PATH = 4096
"""A longer path lies under no prefix, which lets a record cut it short and still be decided the same way."""

_MAX_DECODINGS = 4

_PLAIN = re.compile(r"/[!#$&->@-\[\]-~]*").fullmatch  # Visible ASCII without % ? \ and ".
_SENDABLE = re.compile(r"/[!-\[\]-~]*").fullmatch  # Visible ASCII without \.
_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
# Overlong UTF-8 and %uXXXX hide dots from a correct decoder, and not from some others.
_DISGUISE = re.compile(r"%(?:c[01]|e0%[89]|f0%8|f8%8|fc%8|u[0-9a-f]{4})", re.IGNORECASE).search
# Servers drop control characters, trim dots and spaces, and end a segment at its parameters, query or fragment.
_CLIMB = re.compile(r"[\x00-\x1f\x7f]|[/\\] *\. *\.[. ]*(?:[/\\;?#]|\Z)").search


def comparable(path: str) -> str | None:
    """`path` in the spelling in which it is compared with prefixes, or None if it lies under none."""
    if len(path) <= MAX_PATH and _PLAIN(path) and ".." not in path:
        return path
    path = path.partition("?")[0]
    if len(path) > MAX_PATH or not _SENDABLE(path) or _may_climb(path):
        return None
    return _ESCAPE.sub(lambda escape: escape[0].upper(), path)


def _may_climb(path: str) -> bool:
    """Whether a chain of proxies, each decoding once more, could find a `..` segment."""
    from unicodedata import normalize
    from urllib.parse import unquote

    for _ in range(_MAX_DECODINGS):
        if _CLIMB(path) or _DISGUISE(path):
            return True
        decoded = normalize("NFKC", unquote(path))
        if decoded == path:
            return False
        path = decoded
    return True
