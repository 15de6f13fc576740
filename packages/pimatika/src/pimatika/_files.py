"""The BIM files that the command line reads and writes."""

import os
import shutil
from pathlib import Path

from pimatika._errors import PimatikaError
from pimatika._yaml import MAX_BYTES


def read_file(path: Path) -> bytes:
    """Enough of the file for the reader to accept or refuse it."""
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PimatikaError(f"cannot read {path}: {error.strerror}", hint="pass the path of a BIM file") from None


def write_file(path: Path, content: bytes) -> None:
    """Replace the file whole or not at all: it may be the only copy of the BIM."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or a terminal.
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise PimatikaError(f"cannot write {path}: {error.strerror}", hint="name another file with --output") from None


def signed_name(path: Path) -> Path:
    """`bim.yaml` gives `bim.signed.yaml`, which is signed again in place."""
    return path if ".signed" in path.suffixes[-2:] else path.with_suffix(f".signed{path.suffix}")


def _replace(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".pimatika-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
