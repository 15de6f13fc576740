"""The files that tell git, run later and outside, what to execute. See gitrepository-layout(5) and git-config(1).

Git itself is not asked: it may be missing, and under sudo it would read a workload's leavings as root.
"""

import os
import re
from collections.abc import Iterator

from nazelo._jail.paths import lineage, read_start, within

MAX_FILE_BYTES = 1024 * 1024
MAX_INCLUDE_DEPTH = 10

_SECTION = r'\[([\w.-]+)(?:[ \t]+"(?:[^"\\\n]|\\.)*")?\]'
_SETTING = r'([\w-]+)[ \t]*=((?:"(?:[^"\\\n]|\\.)*"|\\.|[^"\\#;\n])*)'
_ESCAPES = {"\n": "", "n": "\n", "t": "\t", "b": "\b"}


def control_paths(workspace: str, home: str) -> list[str]:
    """Those of the workspace's repository, its worktrees and its submodules. Some do not exist."""
    tops = [folder for folder in lineage(workspace) if os.path.lexists(f"{folder}/.git")]
    if not tops:
        return []
    search = _Search(home)
    for top in tops:
        search.visit_checkout(top)
    return list(search.paths)


class _Search:
    def __init__(self, home: str) -> None:
        self.paths: dict[str, None] = {}
        self._home = home
        self._seen: set[str] = set()
        self._checkouts: list[str] = []
        self._hook_folders: set[str] = set()
        for config in ("/etc/gitconfig", f"{home}/.gitconfig", f"{home}/.config/git/config"):
            if os.path.exists(config):
                self._visit_config(config)

    def visit_checkout(self, top: str) -> None:
        entry = f"{top}/.git"
        if not os.path.exists(entry) or not self._is_new(top):
            return
        if os.path.isdir(entry):
            self._visit_git_folder(entry)
        else:
            self.paths[entry] = None
            if target := _read(entry).removeprefix("gitdir:").strip():
                self._visit_git_folder(os.path.join(top, target))
        for folder in sorted(self._hook_folders):
            self._visit_hooks(os.path.join(top, folder))
        for key, value in _settings(f"{top}/.gitmodules"):
            if key == "submodule.path" and within(os.path.realpath(f"{top}/{value}"), os.path.realpath(top)):
                self.visit_checkout(f"{top}/{value}")
        while self._checkouts:
            self.visit_checkout(self._checkouts.pop())

    def _is_new(self, path: str) -> bool:
        real = os.path.realpath(path)
        new = real not in self._seen
        self._seen.add(real)
        return new

    def _visit_git_folder(self, folder: str) -> None:
        if not os.path.isdir(folder) or not self._is_new(folder):
            return
        # In any git folder, a file `commondir` says where the configuration and the hooks really are.
        self.paths[f"{folder}/commondir"] = None
        self._visit_config(f"{folder}/config.worktree", folder)
        if common := _read(f"{folder}/commondir").strip():
            self._visit_git_folder(os.path.join(folder, common))
            if entry := _read(f"{folder}/gitdir").strip():
                self._checkouts.append(os.path.dirname(os.path.join(folder, entry)))
        else:
            self._visit_config(f"{folder}/config", folder)
            self._visit_hooks(f"{folder}/hooks")
        for kind in ("worktrees", "modules"):
            # A submodule's name may hold slashes.
            for inner, below, files in os.walk(f"{folder}/{kind}", onerror=self._note_closed):
                if "config" in files or "commondir" in files:
                    below.clear()
                    self._visit_git_folder(inner)

    def _note_closed(self, error: OSError) -> None:
        """What lies in a folder that cannot be listed is unknown, so all of it is protected."""
        if isinstance(error, PermissionError):
            self.paths[error.filename] = None

    def _visit_hooks(self, folder: str) -> None:
        self.paths[folder] = None
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            with os.scandir(folder) as hooks:
                self.paths |= dict.fromkeys(hook.path for hook in hooks if hook.is_symlink())

    def _visit_config(self, path: str, git_folder: str = "/", depth: int = 0) -> None:
        self.paths[path] = None
        if depth > MAX_INCLUDE_DEPTH or not self._is_new(path):
            return
        for key, value in _settings(path):
            if value.startswith("~/"):
                value = self._home + value[1:]
            if key == "core.hookspath":
                self._hook_folders.add(value)
            elif key == "core.worktree":
                self._checkouts.append(os.path.join(git_folder, value))
            elif key in ("include.path", "includeif.path"):
                self._visit_config(os.path.join(os.path.dirname(path), value), git_folder, depth + 1)


def _read(path: str) -> str:
    return os.fsdecode(read_start(path, MAX_FILE_BYTES)).replace("\r\n", "\n").partition("\0")[0]


def _settings(path: str) -> Iterator[tuple[str, str]]:
    """Each `section.key` in lower case, without its subsection, and its value if that is not empty."""
    section = ""
    for match in re.finditer(rf"[#;][^\n]*|{_SECTION}|{_SETTING}|[\w-]+", _read(path), re.DOTALL):
        heading, key, value = match.groups()
        if heading:
            section = heading
        elif key and (value := re.sub(r'\\(.)|"', _unescape, value.strip(), flags=re.DOTALL)):
            yield f"{section}.{key}".lower(), value


def _unescape(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1], match[1] or "")
