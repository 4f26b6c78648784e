"""Whether running code has left something on its thread that it will look for again.

Async work moves between threads. It keeps one for as long as it has a transaction, a cursor or a
changed session there, or has set a `threading.local`, as the middleware of some tenants does.
"""

import gc
import threading
from typing import Any

from asgiref.sync import SyncToAsync

from django_agents.database import lifecycle

_locals: list[threading.local] = []


def find_locals() -> None:
    """Called when the project has loaded. Python keeps no list of them."""
    found = (one for one in gc.get_objects() if issubclass(type(one), threading.local))
    _locals[:] = [one for one in found if one is not SyncToAsync.threadlocal]


def mark() -> None:
    """Take the calling thread as it is now to be unchanged."""
    vars(threading.current_thread())["agents_state"] = _read()


def is_changed() -> bool:
    if any(kept.is_tied_down for kept in lifecycle.pooled()):
        return True
    before, now = vars(threading.current_thread()).get("agents_state", []), _read()
    return len(before) != len(now) or any(a is not b for a, b in zip(before, now, strict=True))


def _read() -> list[Any]:
    state = [value for one in _locals for value in vars(one).values()]
    for kept in lifecycle.pooled():
        state += (*kept.wrappers(), *kept.attributes().values())
    return state
