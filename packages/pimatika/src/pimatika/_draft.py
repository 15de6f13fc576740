"""From what a run did to the narrowest sensible BIM under which it can do so again."""

import re
from collections.abc import Iterable, Sequence
from posixpath import normpath

from pimatika._addresses import parse_address
from pimatika._edit import Editor, block, inline
from pimatika._errors import quoted
from pimatika._propose import contract_for, is_method, name_for, origin_of
from pimatika._reader import VARIABLE, read
from pimatika._rules import PLACEHOLDER, Process, lies_under, may_execute
from pimatika._shapes import is_label
from pimatika._target import DEFAULT_PORTS, Target, is_guarded_host
from pimatika._traffic import Traffic
from pimatika._yaml import MAX_SCALAR, Node

MAX_NOTES = 100

_BLANK = f"""\
# A draft of what one run did. Check each rule, replace each {PLACEHOLDER}, then run `pimatika-cli sign-bim` on it.
{{name}}default_policy: DENY
intent_profile:
  usage_contracts: []
"""


class Draft:
    """Collects observations and renders an unsigned BIM. It only adds to an existing one, and keeps its comments.

    Observations come from a workload, so no `add_` method raises: what a BIM cannot or should not say becomes a
    comment.

    Raises:
        BimError: `existing` is not a valid BIM.
    """

    def __init__(self, existing: bytes | None = None, *, name: str | None = None) -> None:
        if existing is None:
            existing = _BLANK.format(name=f"name: {inline(name)}\n" if name and is_label(name) else "").encode()
        self._document = read(existing)
        contracts = _contract_nodes(self._document.root)
        self._fixed = frozenset(name for name, node in contracts.items() if _is_shared(node))
        self._traffic = Traffic(self._document.bim, self._fixed)
        self._executables: set[str] = set()
        self._read_only: set[str] = set()
        self._environment: set[str] = set()
        self._notes: dict[str, Sequence[str]] = {}

    def add_request(self, target: Target, method: str, payload_bytes: int = 0) -> None:
        """An HTTP request that was seen, and the size of its body."""
        if method == "CONNECT" or target.scheme not in DEFAULT_PORTS:
            self.add_connection(target)
        elif not is_method(method):
            self._note(f"Left out: the method {quoted(method)}, which no contract can list.")
        elif origin := self._public_origin(target):
            self._traffic.add_request(origin, target.path, method, payload_bytes)

    def add_connection(self, target: Target) -> None:
        """A tcp or udp flow, or an http(s) connection whose requests were not seen. A look-up needs no rule."""
        if target.scheme != "dns" and (origin := self._public_origin(target)):
            self._traffic.add_connection(origin)

    def add_total(self, target: Target, sent_bytes: int) -> None:
        """Bytes that went to this host and port, headers included. Calls add up."""
        if origin := origin_of(target):
            self._traffic.add_total(origin, sent_bytes)

    def add_guarded(self, target: Target, address: str | None = None) -> None:
        """A destination that was refused as guarded. It is suggested in a comment, and never opened."""
        if not (origin := origin_of(target)):
            self._note(f"Not opened: {quoted(str(target._replace(path='/')))} is guarded.")
            return
        contract = contract_for(origin, name_for(origin, self._document.bim._index.named), ["GET"])
        if address and not is_guarded_host(origin.host) and (parsed := parse_address(address.partition("%")[0])):
            contract["allowed_networks"] = [f"{parsed}/{parsed.max_prefixlen}"]
        first, *rest = block(contract)
        lines = [f"  - {first}", *(f"    {line}" for line in rest)]
        self._note(f"Not opened: {origin} leads to a guarded address. If you mean to allow it, add:", lines)

    def add_executable(self, path: str) -> None:
        """A program that was started. It stands for that one file, never for a tree."""
        if written := self._path(path):
            self._executables.add(written if "/" in written else f"./{written}")

    def add_read_only(self, path: str) -> None:
        """A folder outside the workspace that the run needed."""
        if written := self._path(path):
            self._read_only.add(written)

    def add_environment(self, name: str) -> None:
        """A variable that the run needed. That of a secret is never passed in."""
        secrets = self._document.bim.secrets
        if not is_label(name) or not re.fullmatch(VARIABLE, name):
            self._note(f"Left out: the variable {quoted(name)}, which no BIM can list.")
        elif not any(name == secret.name or f"env:{name}" == secret.source for secret in secrets):
            self._environment.add(name)

    def render(self) -> bytes:
        """The BIM, without a signature.

        Raises:
            BimError: the result is past one of the reader's limits.
        """
        bim = self._document.bim
        editor = Editor(self._document.text, self._document.root)
        if bim.has_signature:
            editor.remove("signature")
        editor, notes = self._write_contracts(editor.reread())

        # A list would forbid what a BIM that is in use, and has none, lets run today.
        listed = (bim.process or Process()).allowed_executables
        if listed is not None or not (bim.contracts or bim.process):
            lacking = [path for path in self._executables if not may_execute(listed or (), path)]
            editor = _extend(editor, "process", "allowed_executables", lacking)
        known = [path for paths in bim.filesystem for path in paths]
        lacking = [
            path
            for path in self._read_only
            if not any(lies_under(path, other) for other in [*known, *self._read_only - {path}])
        ]
        editor = _extend(editor, "filesystem", "read_only", lacking)
        editor = _extend(editor, None, "environment", self._environment - set(bim.environment))

        for heading, lines in {**self._notes, **notes}.items():
            if heading not in self._document.text:
                editor.comment([heading, *lines])
        draft = editor.result().encode()
        read(draft)
        return draft

    def _write_contracts(self, editor: Editor) -> tuple[Editor, dict[str, Sequence[str]]]:
        changed, added = self._traffic.amendments()
        nodes = _contract_nodes(editor.root)
        advice = []
        for name, values in changed.items():
            if name in self._fixed:
                advice.append(f"To do: {name} shares its text, so set this yourself: {', '.join(block(values))}")
                continue
            if methods := values.get("allowed_methods"):
                editor.extend(nodes[name], "allowed_methods", methods)
            editor.put(nodes[name], {key: value for key, value in values.items() if key != "allowed_methods"})
        if added:
            editor.extend(editor.root.value["intent_profile"], "usage_contracts", added)
        if added and self._document.bim.service_graph:
            advice.append(f"To do: add to a service in service_graph: {', '.join(each['name'] for each in added)}")
        return editor.reread(), dict.fromkeys(advice, ())

    def _public_origin(self, target: Target) -> Target | None:
        if not (origin := origin_of(target)):
            self._note(f"Left out: {quoted(str(target._replace(path='/')))}, which no contract can name.")
        elif is_guarded_host(origin.host):
            self.add_guarded(origin)
        else:
            return origin
        return None

    def _path(self, path: str) -> str | None:
        written = normpath(path)
        if is_label(written, MAX_SCALAR - 2) and "*" not in written and written.strip("/."):
            return written
        self._note(f"Left out: the path {quoted(path)}, which no BIM should list.")
        return None

    def _note(self, heading: str, lines: Sequence[str] = ()) -> None:
        if len(self._notes) < MAX_NOTES:
            self._notes.setdefault(heading, lines)
        elif heading not in self._notes:
            self._notes["More was left out than is listed here."] = ()


def _contract_nodes(root: Node) -> dict[str, Node]:
    listing = root.value["intent_profile"].value.get("usage_contracts")
    return {node.value["name"].value: node for node in (listing and listing.value) or ()}


def _is_shared(contract: Node) -> bool:
    """Whether changing its text could change another contract."""
    return contract.shared or any(node.shared for node in contract.value.values())


def _extend(editor: Editor, section: str | None, name: str, items: Iterable[str]) -> Editor:
    if ordered := sorted(items):
        if section is None:
            editor.extend(editor.root, name, ordered)
        elif section in editor.root.value:
            editor.extend(editor.root.value[section], name, ordered)
        else:
            editor.put(editor.root, {section: {name: ordered}})
    return editor.reread()
