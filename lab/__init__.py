"""A host and an internet made of namespaces with no uplink, for tests, examples and benchmarks.

`python -m lab -- COMMAND` runs a command on the lab's host. There, `Lab()` reads the servers' logs and adds names,
certificates, servers and users. docs/development.md has the map.
"""

from lab._accounts import Account
from lab._lab import Lab
from lab._layout import LabError, inside
from lab._nginx import Nginx
from lab._servers import Arrival

__all__ = ["Account", "Arrival", "Lab", "LabError", "Nginx", "inside"]
