"""Asks middleware for headers where work is started, and holds it open where work runs."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from django.db import Error

from django_agents.core import errors
from django_agents.core.conf import conf
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.work import Middleware, Work

MAX_HEADER_BYTES = 16 * 1024


def capture_headers() -> str:
    """The `encoded_headers` of work that the caller is starting."""
    if not conf.middleware:
        return ""
    headers: dict[str, str] = {}
    for one in conf.middleware:
        own = one.headers()
        if not isinstance(own, Mapping) or not all(
            isinstance(part, str) for item in own.items() for part in item
        ):
            raise errors.InvalidType(
                f"{_name(one)}.headers() must return a dict of text, not {own!r}."
            )
        headers.update(own)
    encoded = json.dumps(headers) if headers else ""
    if len(encoded) > MAX_HEADER_BYTES:
        raise errors.LimitExceeded(
            f"Headers can take {MAX_HEADER_BYTES:,} bytes, and these take {len(encoded):,}."
        )
    return encoded


def read_headers(encoded: str) -> dict[str, str]:
    return dict(json.loads(encoded)) if encoded else {}


def run_inside(chain: Sequence[Middleware], work: Work, body: Callable[[], Any]) -> Any:
    """As nested `with` blocks, except that none can hide or replace what `body` raises."""
    if not chain:
        return body()
    one = chain[0]
    try:
        manager = one.around(work)
        manager.__enter__()
    except errors.NonRetryableError:
        raise
    except (Exception, SystemExit) as error:
        raise errors.MiddlewareFailed(f"{_name(one)} raised {Failure.of(error).text}") from error
    try:
        result = run_inside(chain[1:], work, body)
    except BaseException as error:
        # A run that waits and a fiber that stops unwind by other exceptions, and have not failed.
        _leave(one, manager, error if isinstance(error, Exception | SystemExit) else None)
        raise
    _leave(one, manager, None, may_fail=True)
    return result


def _leave(
    one: Middleware,
    manager: AbstractContextManager[object],
    error: BaseException | None,
    *,
    may_fail: bool = False,
) -> None:
    try:
        if error is None:
            manager.__exit__(None, None, None)
        else:
            manager.__exit__(type(error), error, error.__traceback__)
    except (Exception, SystemExit) as trouble:
        if may_fail and isinstance(trouble, Error):
            raise  # It may be the COMMIT of the work's own writes.
        if trouble is not error:
            logger.exception("%s raised after the work had run, which changes nothing", _name(one))


def _name(one: Middleware) -> str:
    return f"The middleware {type(one).__qualname__}"
