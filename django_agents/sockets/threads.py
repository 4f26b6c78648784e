"""Thread pools for sockets' hooks and calls, off the event loop and Channels' shared thread."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from django.db import Error, OperationalError, connections, reset_queries
from django.urls import set_script_prefix

from django_agents.core.conf import conf
from django_agents.execution import defaults

T = TypeVar("T")

PERMIT_WAIT_SECONDS = 30


class Pool(ThreadPoolExecutor):
    """Threads, of which only `connected` can have database connections at a time."""

    def __init__(self, name: str, threads: int, *, connected: int) -> None:
        super().__init__(threads, thread_name_prefix=f"live-{name}")
        self.connected = connected
        self.permits = threading.BoundedSemaphore(connected)


# Small, so that a burst of new sockets queues here and not at the database.
admitting = Pool("admitting", 8, connected=4)
calling = Pool("calling", 64, connected=20)
# For a socket's calls beyond its share, so that a few busy sockets cannot take all of `calling`.
overflow = Pool("overflow", 32, connected=8)
SHARE_OF_CALLING = 2


async def run(pool: Pool, function: Callable[..., T], *args: Any, tenant: str = "") -> T:
    """Call `function` as Django calls a view. Its connections close when it ends."""
    call = partial(_as_request, pool, defaults.script_prefix(), tenant, function, *args)
    return await asyncio.wrap_future(pool.submit(Context().run, call))


def _as_request(pool: Pool, prefix: str, tenant: str, function: Callable[..., T], *args: Any) -> T:
    reset_queries()
    set_script_prefix(prefix)
    try:
        with _limited_connections(pool), conf.tenancy.use(tenant):
            return function(*args)
    except BaseException as error:
        # A future cannot hold StopIteration, and the others would stop the server.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            raise RuntimeError(f"The code raised {error!r}.") from error
        raise


@contextmanager
def _limited_connections(pool: Pool) -> Iterator[None]:
    """One permit covers all aliases. It is taken on connecting, so only queries wait for it."""
    has_permit = False

    def connect_with_permit(connect: Callable[[], None]) -> None:
        nonlocal has_permit
        has_permit = has_permit or pool.permits.acquire(timeout=PERMIT_WAIT_SECONDS)
        if not has_permit:
            raise OperationalError(
                f"Other calls held all {pool.connected} database connections for "
                f"{PERMIT_WAIT_SECONDS} s. Give long work to queue() or run_workflow()."
            )
        connect()

    own = connections.all()
    for current in own:
        if not current.settings_dict["OPTIONS"].get("pool"):  # Django's pool has its own bound.
            vars(current)["connect"] = partial(connect_with_permit, current.connect)
    try:
        yield
    finally:
        for current in own:
            vars(current).pop("connect", None)
            with suppress(Error):
                current.close()
        if has_permit:
            pool.permits.release()
