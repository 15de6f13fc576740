"""A story and its audit as HTML or Markdown. No value reaches either except through that format's escaping."""

import re
import shlex
from collections.abc import Callable
from functools import cache
from typing import Literal

import jinja2
from markupsafe import Markup

from nazelo_trust._audit.result import MEANINGS, Audit, clip, counted
from nazelo_trust._report.story import Story
from nazelo_trust._text import plain

Format = Literal["html", "md"]

_HEADLINES = {"verified": "Verified", "failed": "Audit failed", "unfinished": "Unfinished", "partial": "Partly checked"}
_STATUSES = {"passed": "passed", "failed": "failed", "unfinished": "unfinished", "skipped": "not made"}

# A backtick ends a code span. Renderers differ on whether a backslash before a pipe protects it, and on tags in tables.
_UNSAFE_IN_CODE = re.compile(r"`|(?<=\\)\||<(?=[\w/!?])")
_ACTIVE_IN_PROSE = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|:(?=/|[\w+-]+:)|(?<=www)\.")


class _Code(str):
    """Markdown that is already safe."""


def render(form: Format, audit: Audit, story: Story) -> str:
    headline, meaning = _HEADLINES[audit.verdict], MEANINGS[audit.verdict]
    return _template(form).render(audit=audit, story=story, headline=headline, meaning=meaning, statuses=_STATUSES)


@cache
def _template(form: Format) -> jinja2.Template:
    finalize: Callable[[object], object] = _html_text if form == "html" else _markdown_text
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=form == "html",
        finalize=finalize,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "clip": clip,
        "code": _code,
        "command": shlex.join,
        "counted": counted,
        "duration": _duration,
        "number": _number,
        "size": _size,
    }
    return environment.get_template(f"report.{form}.jinja")


def _html_text(value: object) -> object:
    """Autoescaping follows this, and deals with markup; this deals with what would hide or reorder text."""
    return value if isinstance(value, Markup) else plain(str(value))


def _markdown_text(value: object) -> object:
    if isinstance(value, _Code):
        return value
    return _ACTIVE_IN_PROSE.sub(lambda found: f"&#{ord(found[0])};", plain(str(value)))


def _code(value: object) -> _Code:
    """A code span for a table's cell, where no link, mention, image or tag comes to life."""
    text = _UNSAFE_IN_CODE.sub(lambda found: f"\\x{ord(found[0]):02x}", plain(str(value))).replace("|", "\\|")
    return _Code(f"`{text}`" if text.strip() else "")


def _number(count: int | None) -> str:
    return "not seen" if count is None else f"{count:,}"


def _size(count: int | None) -> str:
    if count is None:
        return "not seen"
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else f"{count:,} B"


def _duration(seconds: float) -> str:
    if abs(seconds) < 1:
        return f"{seconds * 1000:.0f} ms"
    if abs(seconds) < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if abs(seconds) < 7200 else f"{seconds / 3600:,.1f} h"
