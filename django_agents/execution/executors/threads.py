"""Threads that ran past their time limit. Python cannot kill them, so they are left to run."""

import threading

from django_agents.database.lifecycle import ThreadConnections

_stuck: set[threading.Thread] = set()


def abandon(thread: threading.Thread, connections: ThreadConnections) -> None:
    """Count `thread` as stuck, and make it give up its database locks."""
    _stuck.add(thread)
    # On a thread of its own, since it may have to wait for the database.
    threading.Thread(target=connections.cut_off, name="agents-cut-off", daemon=True).start()


def stuck_count() -> int:
    _stuck.difference_update([thread for thread in _stuck.copy() if not thread.is_alive()])
    return len(_stuck)
