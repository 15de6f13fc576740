"""What every connection of one gateway works with."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import NamedTuple

from nazelo._gateway.broker import Broker
from nazelo._gateway.dialler import Dialler
from nazelo._gateway.link import Pool
from nazelo._gateway.tls import Contexts
from nazelo._gateway.warden import Warden


class Services(NamedTuple):
    pool: Pool
    warden: Warden
    dialler: Dialler
    contexts: Contexts
    broker: Broker
    spawn: Callable[[Coroutine[object, None, None]], asyncio.Task[None]]
    """Starts a task whose failure is the gateway's."""
