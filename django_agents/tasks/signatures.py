"""Importing runs code, so a stored path is imported only if this project has signed it."""

from functools import lru_cache

from django.conf import settings
from django.core.signing import Signer
from django.utils.crypto import constant_time_compare

TASK = "task"
EXCEPTION = "exception"


def sign(kind: str, path: str) -> str:
    return _signature(settings.SECRET_KEY, kind, path)


def is_signed(kind: str, path: str, given: object) -> bool:
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    return any(
        constant_time_compare(_signature(key, kind, path), ascii(given)[1:-1]) for key in keys
    )


@lru_cache(maxsize=4096)
def _signature(key: str, kind: str, path: str) -> str:
    return Signer(key=key, salt=f"django_agents.tasks.{kind}").signature(ascii(path))
