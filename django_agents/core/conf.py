"""The `DJANGO_AGENTS` setting, read lazily and checked as it is read."""

import inspect
import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from django.conf import settings
from django.core.signals import setting_changed
from django.utils.module_loading import import_string

from django_agents.core.errors import InvalidArgument, InvalidType
from django_agents.core.failures import Failure
from django_agents.core.names import quoted
from django_agents.core.options import Periods, check_count, check_period, read_periods
from django_agents.core.tenancy import Tenancy
from django_agents.core.work import Middleware

T = TypeVar("T")

DEFAULTS: Mapping[str, Any] = {
    "APPROVAL_EMAILS": False,
    "ENCRYPTION_KEYS": [],
    "MAX_VALUE_BYTES": 4 * 1024 * 1024,
    "MIDDLEWARE": [],
    "POLL_INTERVAL": None,
    "RETENTION": {
        "complete": "7 days",
        "errored": "30 days",
        "terminated": "30 days",
        "approvals": "365 days",
    },
    "SITE_URL": "",
    "WARM_RUNS": 500,
    "WORKER_TIMEOUT": 30,
}


class Conf:
    """One attribute for each key of `DEFAULTS`, in lower case, and what follows from them."""

    @cached_property
    def approval_emails(self) -> bool:
        return self._read("APPROVAL_EMAILS", bool)

    @cached_property
    def encryption_keys(self) -> tuple[str, ...]:
        keys = self._raw("ENCRYPTION_KEYS")
        is_list = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
        # Unlike the others, this message does not repeat the value.
        if not is_list or not all(len(key.strip()) >= 32 for key in keys):
            raise InvalidArgument(
                'DJANGO_AGENTS["ENCRYPTION_KEYS"] must be a list of random texts of at least 32 '
                "characters each."
            )
        return tuple(key.strip() for key in keys)

    @cached_property
    def max_value_bytes(self) -> int:
        size = self._read("MAX_VALUE_BYTES", int)
        if size < 1 or size is True:
            raise InvalidArgument('DJANGO_AGENTS["MAX_VALUE_BYTES"] must be at least 1.')
        return size

    @cached_property
    def middleware(self) -> tuple[Middleware, ...]:
        return load_middleware(self._raw("MIDDLEWARE"), 'DJANGO_AGENTS["MIDDLEWARE"]')

    @cached_property
    def tenancy(self) -> Tenancy:
        return next((one for one in self.middleware if isinstance(one, Tenancy)), Tenancy())

    @cached_property
    def has_tenants(self) -> bool:
        return self.tenancy in self.middleware

    @cached_property
    def poll_interval(self) -> timedelta | None:
        """None leaves the choice to the database's dialect."""
        return None if self._raw("POLL_INTERVAL") is None else self._period("POLL_INTERVAL")

    @cached_property
    def retention(self) -> Periods:
        what, keys = 'DJANGO_AGENTS["RETENTION"]', list(DEFAULTS["RETENTION"])
        defaults = read_periods(DEFAULTS["RETENTION"], what, keys)
        given = self._raw("RETENTION")
        # A bare None keeps everything. A bare period leaves the approval record its own.
        if given is None:
            return dict.fromkeys(keys)
        return {**defaults, **read_periods(given, what, keys)}

    @cached_property
    def site_url(self) -> str:
        url = self._read("SITE_URL", str).strip().rstrip("/")
        if url and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url, re.IGNORECASE):
            raise InvalidArgument(
                f'DJANGO_AGENTS["SITE_URL"] must be like "https://example.com", not {url!r}.'
            )
        return url

    @cached_property
    def warm_runs(self) -> int:
        return check_count(self._raw("WARM_RUNS"), 'DJANGO_AGENTS["WARM_RUNS"]', least=0)

    @cached_property
    def worker_timeout(self) -> timedelta:
        return self._period("WORKER_TIMEOUT")

    def _raw(self, key: str) -> Any:
        given = getattr(settings, "DJANGO_AGENTS", {})
        if not isinstance(given, Mapping):
            raise InvalidType(f"DJANGO_AGENTS must be a dict, not {type(given).__name__}.")
        return given.get(key, DEFAULTS[key])

    def _read(self, key: str, kind: type[T]) -> T:
        value = self._raw(key)
        if not isinstance(value, kind):
            raise InvalidType(f'DJANGO_AGENTS["{key}"] must be {kind.__name__}, not {value!r}.')
        return value

    def _period(self, key: str) -> timedelta:
        return check_period(self._raw(key), f'DJANGO_AGENTS["{key}"]')


conf = Conf()


def _forget(setting: str, **_: object) -> None:
    if setting == "DJANGO_AGENTS":
        vars(conf).clear()


setting_changed.connect(_forget)


def load_middleware(paths: object, what: str) -> tuple[Middleware, ...]:
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str) for path in paths):
        raise InvalidType(f"{what} must be a list of dotted paths, not {paths!r}.")
    return tuple(
        _load_middleware_class(path.strip(), f"{quoted(path)} in {what}") for path in paths
    )


def _load_middleware_class(path: str, what: str) -> Middleware:
    try:
        cls = import_string(path)
        made = cls() if isinstance(cls, type) and issubclass(cls, Middleware) else None
    except Exception as error:
        raise InvalidArgument(f"{what} cannot be loaded: {Failure.of(error).text}") from error
    if made is None:
        raise InvalidType(f"{what} is not a subclass of django_agents.Middleware.")
    if inspect.isgeneratorfunction(made.around):
        raise InvalidType(f"{what} needs @contextlib.contextmanager on its around().")
    for method in (inspect.unwrap(made.around), inspect.unwrap(made.headers)):
        if inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method):
            raise InvalidType(f"{what} has an async method. Plain ones serve async work too.")
    return made
