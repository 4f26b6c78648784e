"""Event loops in a process whose threads gevent has turned into greenlets.

asyncio counts a loop as running in the whole of its real thread. So beside one, Django would take
every other request for async code, and refuse it the ORM.
"""

import asyncio
import sys
from typing import Any


def are_in_use() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def keep_loops_apart() -> None:
    """From now on, a loop is running only in its own greenlet. Call this before one starts."""
    if not are_in_use() or hasattr(hub := sys.modules["gevent"].get_hub(), "agents_trace"):
        return

    def on_switch(event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        origin.agents_asyncio = _swap(*getattr(target, "agents_asyncio", (None, None)))
        if earlier is not None:
            earlier(event, greenlets)

    hub.agents_trace = on_switch  # Each real thread has one hub, and one trace function.
    earlier = sys.modules["greenlet"].settrace(on_switch)


def _swap(loop: Any, task: Any) -> tuple[Any, Any]:
    """Returns what was running. From Python 3.14, the task too belongs to the real thread."""
    old_loop, old_task = asyncio._get_running_loop(), None
    if old_loop is not None and (old_task := asyncio.current_task()) is not None:
        asyncio._leave_task(old_loop, old_task)
    asyncio._set_running_loop(loop)
    if task is not None:
        asyncio._enter_task(loop, task)
    return old_loop, old_task
