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
    first: list[tuple[threading.local, dict[str, Any]]] | None = None
    was_changed = False


_marks = Marks()
_locals: list[threading.local] = []


def find_locals() -> None:
    """Called when the project has loaded. Python keeps no list of them."""
    found = (one for one in gc.get_objects() if issubclass(type(one), threading.local))
    _locals[:] = [one for one in found if one is not SyncToAsync.threadlocal and one is not _marks]


def reset() -> None:
    """Between two pieces of work. Left in place, a value could not be told from one set anew."""
    if _marks.first is None:
        _marks.first = [(one, vars(one).copy()) for one in _locals]
        _marks.state = _read()
    elif _marks.was_changed:  # Plain work never asks, and so keeps what it caches on its thread.
        _marks.was_changed = False
        for one, values in _marks.first:
            vars(one).clear()
            vars(one).update(values)


def is_changed() -> bool:
    before, now = _marks.state, _read()
    if len(before) != len(now) or any(a is not b for a, b in zip(before, now, strict=True)):
        _marks.was_changed = True
        return True
    return any(kept.is_tied_down for kept in lifecycle.pooled())


def _read() -> list[Any]:
    values = (value for one in _locals for value in vars(one).values())
    state = [value for value in values if value is not None and value is not False]
    for kept in lifecycle.pooled():
        state += (*kept.wrappers(), *kept.attributes().values())
    return state
