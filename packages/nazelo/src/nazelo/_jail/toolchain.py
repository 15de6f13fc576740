"""What `read_only` must list for a program outside the system's folders to run."""

import os
import re
from pathlib import Path

from nazelo._jail import programs, system
from nazelo._jail.paths import lineage, read_start, trace, within
from nazelo._jail.user import invoking_user

# These hold a program's folder beside credentials or other programs' data, so they are never named whole.
_SHARED_IN_HOME = ("", ".local", ".local/share", ".local/state", ".config", ".cache", ".cargo", ".docker", ".gem")
_SHARED = ("/home", "/opt", "/srv", "/var", "/var/lib", "/var/tmp", "/tmp", "/mnt", "/media", "/run", "/etc")


def toolchain_folders(executable: str | Path) -> list[Path]:
    """For a path, or a name on PATH. Never the home folder: a program that lies directly in it is named itself."""
    search_path, here = os.environ.get("PATH", os.defpath), os.getcwd()
    path = programs.which(os.fspath(executable), search_path, here)
    if path is None:
        return []
    home = os.path.realpath(invoking_user().home)
    shared = {*_SHARED, *lineage(home), *(f"{home}/{name}".rstrip("/") for name in _SHARED_IN_HOME), "/"}
    found: set[str] = set()
    for program in (path, *programs.interpreters(path, search_path, here)):
        real, links = trace(program)
        # A link to a folder lives on in the jail only if some rule passes through it, or shows it.
        for file in (real, *links, *filter(None, [programs.loader(real)])):
            if not any(within(file, folder) for folder in (*system.FOLDERS, "/etc/alternatives")):
                found.update(_installation(file, home, shared))
    return [Path(path) for path in sorted(found) if not any(path != other and within(path, other) for other in found)]


def _installation(file: str, home: str, shared: set[str]) -> list[str]:
    folder = os.path.dirname(file)
    prefix = os.path.dirname(folder)
    if folder in shared:
        return [file]
    if os.path.exists(f"{folder}/rustup"):
        return [folder, *_existing(os.environ.get("RUSTUP_HOME") or f"{home}/.rustup")]
    if prefix == f"{home}/.local":
        return [folder, *_existing(f"{prefix}/lib")]
    if prefix in shared:
        return [folder]
    if base := re.search(rb"^home *= *(/.*?)\s*$", read_start(f"{prefix}/pyvenv.cfg", 4096), re.MULTILINE):
        base_prefix = os.path.dirname(os.path.realpath(os.fsdecode(base[1])))
        in_system = any(within(base_prefix, folder) for folder in system.FOLDERS)
        return [prefix] if in_system or base_prefix in shared else [prefix, *_existing(base_prefix)]
    if "/node_modules/" in file:
        return [file[: file.index("/node_modules/")] + "/node_modules"]
    # A version manager's shims start what lies beside them, and a prefix's programs need its libraries.
    is_prefix = os.path.basename(folder) in ("bin", "sbin", "condabin", "libexec") and any(
        os.path.isdir(f"{prefix}/{name}") for name in ("lib", "libexec")
    )
    return [prefix if is_prefix or os.path.basename(folder) == "shims" else folder]


def _existing(folder: str) -> list[str]:
    return [os.path.realpath(folder)] if os.path.isdir(folder) else []
