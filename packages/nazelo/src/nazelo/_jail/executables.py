"""From `allowed_executables` as written to the real paths that the launcher makes Landlock rules of."""

import os
from collections.abc import Sequence
from typing import Any

from nazelo._errors import SpecError
from nazelo._jail import programs
from nazelo._jail.launcher import Plan
from nazelo._jail.paths import text, trace
from nazelo._jail.user import User
from nazelo._jail.view import View


class Executables:
    """A file brings its link's target and a script's interpreters. A tree brings what really lies in it."""

    def __init__(self, rules: Sequence[str], view: View, user: User, search_path: str) -> None:
        self._view = view
        # An interpreter is looked for where the workload's `env` would look.
        folders = [trace(os.path.join(view.workspace, folder))[0] for folder in search_path.split(":")]
        self._search_path = ":".join(filter(view.shows, folders))
        self._opened = [(rule, self._resolve(rule, user.expand(rule, view.workspace))) for rule in rules]

    def plan(self) -> Plan:
        paths = list(dict.fromkeys(path for _, opened in self._opened for path in opened))
        # The shell's is the system's loader, which the programs in a tree will need.
        loaders = {programs.loader(path) for path in ("/bin/sh", *paths)}
        return [
            ("restricted", 1),
            *(("tree" if path.endswith("/") else "file", path) for path in paths),
            *(("loader", path) for path in loaders if path is not None),
        ]

    def describe(self) -> list[dict[str, Any]]:
        return [{"rule": text(rule), "resolved": [*map(text, opened)]} for rule, opened in self._opened]

    def _resolve(self, rule: str, path: str) -> list[str]:
        real = trace(path)[0]
        if rule.endswith("/"):
            return [real.rstrip("/") + "/"]
        if os.path.isdir(real):
            raise SpecError(
                f"allowed_executables: {rule} is a folder", hint=f"write {rule}/ to allow all that is in it"
            )
        if not self._view.shows(real):
            return [real]
        interpreters = programs.interpreters(real, self._search_path, self._view.workspace)
        return [real, *(trace(interpreter)[0] for interpreter in interpreters)]
