"""Whether running code has left something on its thread that it will look for again.

Async work moves between threads. It keeps one for as long as it has a transaction, a cursor or a
changed session there, or has set a `threading.local`, as the middleware of some tenants does.
"""

import gc
import threading
from collections.abc import Sequence
from typing import Any

from asgiref.sync import SyncToAsync

from django_agents.database import lifecycle


class Marks(threading.local):
    state: Sequence[Any] = ()
    is_due = True


_marks = Marks()
_locals: list[threading.local] = []


def find_locals() -> None:
    """Called when the project has loaded. Python keeps no list of them."""
    found = (one for one in gc.get_objects() if issubclass(type(one), threading.local))
    _locals[:] = [one for one in found if one is not SyncToAsync.threadlocal and one is not _marks]


def mark() -> None:
    """Take the calling thread as it is now to be unchanged."""
    if _marks.is_due:  # Plain work never asks, and so does not pay.
        _marks.state, _marks.is_due = _read(), False


def is_changed() -> bool:
    _marks.is_due = True
    if any(kept.is_tied_down for kept in lifecycle.pooled()):
        return True
    before, now = _marks.state, _read()
    return len(before) != len(now) or any(a is not b for a, b in zip(before, now, strict=True))


def _read() -> list[Any]:
    state = [value for one in _locals for value in vars(one).values()]
    for kept in lifecycle.pooled():
        state += (*kept.wrappers(), *kept.attributes().values())
    return state
