"""Reads a chain's lines on stdin, and prints each item that their payloads list, one a line."""

import json
import sys

for line in sys.stdin:
    for items in json.loads(line)["payload"].values():
        for item in items if isinstance(items, list) else ():
            if isinstance(item, dict):
                print(" ".join(f"{name}={value}" for name, value in item.items() if value not in (None, [])))
