"""Logs that several processes share: one JSON object a line."""

import json
from pathlib import Path
from typing import Any


def append(log: Path, record: dict[str, Any]) -> None:
    with log.open("ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")


def read(log: Path, start: int = 0) -> list[dict[str, Any]]:
    """The whole lines from byte `start` on. One that is still being written is left for the next call."""
    with log.open("rb") as file:
        file.seek(start)
        return [json.loads(line) for line in file if line.endswith(b"\n")]
