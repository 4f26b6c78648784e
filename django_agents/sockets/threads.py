"""Where users' code runs: never on the event loop, nor on the one thread that Channels shares."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from typing import Any, TypeVar

from django.db import Error, close_old_connections, reset_queries

T = TypeVar("T")

# Few, so that a crowd that connects at once queues here and not at the database.
admitting = ThreadPoolExecutor(8, thread_name_prefix="live-admitting")
calling = ThreadPoolExecutor(64, thread_name_prefix="live-calling")
# For a socket's calls beyond its share, so that a few busy sockets cannot take all of `calling`.
overflow = ThreadPoolExecutor(32, thread_name_prefix="live-overflow")
SHARE_OF_CALLING = 2


async def run(pool: ThreadPoolExecutor, function: Callable[..., T], *args: Any) -> T:
    """Call `function` as Django calls a view: its connections follow `CONN_MAX_AGE`."""
    return await asyncio.wrap_future(pool.submit(Context().run, _as_request, function, *args))


def _as_request(function: Callable[..., T], *args: Any) -> T:
    reset_queries()
    close_old_connections()
    try:
        return function(*args)
    except BaseException as error:
        # A future cannot hold StopIteration, and the others would stop the server.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            raise RuntimeError(f"The code raised {error!r}.") from error
        raise
    finally:
        with suppress(Error):
            close_old_connections()
