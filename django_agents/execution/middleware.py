"""Asks middleware for headers where work is started, and wraps each attempt in it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext

from django.db import Error

from django_agents.core import errors
from django_agents.core.conf import conf
from django_agents.core.failures import Failure
from django_agents.core.logs import logger
from django_agents.core.tenancy import HEADER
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


def tenant_in(encoded: str) -> str:
    return read_headers(encoded).get(HEADER, "")


def in_tenant_of(encoded: str) -> AbstractContextManager[object]:
    """For the project's code that a worker calls ahead of the middleware."""
    return conf.tenancy.within(tenant_in(encoded)) if conf.has_tenants else nullcontext()


def for_tenant(encoded: str, tenant: str | None) -> str:
    """The same headers, for work that is to run in `tenant`."""
    if tenant_in(encoded) == (tenant or ""):
        return encoded
    return json.dumps(read_headers(encoded) | {HEADER: tenant or ""})


class Entered:
    """Nested `with` blocks that can end on another thread. None can hide or replace an error."""

    def __init__(self) -> None:
        self._open: list[tuple[Middleware, AbstractContextManager[object]]] = []

    def enter(self, chain: Sequence[Middleware], work: Work) -> None:
        for one in chain:
            try:
                manager = one.around(work)
                manager.__enter__()
            except errors.NonRetryableError:
                raise
            except (Exception, SystemExit) as error:
                cause = Failure.of(error).text
                raise errors.MiddlewareFailed(f"{_name(one)} raised {cause}") from error
            self._open.append((one, manager))

    def leave(self, error: BaseException | None) -> BaseException | None:
        """Returns what the work counts as having raised."""
        while self._open:
            one, manager = self._open.pop()
            try:
                # A run that waits and a fiber that stops unwind by others, and have not failed.
                if isinstance(error, Exception | SystemExit):
                    manager.__exit__(type(error), error, error.__traceback__)
                else:
                    manager.__exit__(None, None, None)
            except (Exception, SystemExit) as trouble:
                if error is None and isinstance(trouble, Error):
                    error = trouble  # It may be the COMMIT of the work's own writes.
                elif trouble is not error:
                    message = "%s raised after the work had run, which changes nothing"
                    logger.exception(message, _name(one))
            except BaseException as trouble:
                error = trouble
        return error


def _name(one: Middleware) -> str:
    return f"The middleware {type(one).__qualname__}"
