"""Imports of the packages that this one's extras bring."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version


@contextmanager
def importing(package: str, *, extra: str) -> Iterator[None]:
    """If `package` is missing, or too old or new for the imports, raise a clear `ImportError`."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        try:
            cause = f"{package} {version(package)} cannot be used: {str(error).rstrip('.')}"
        except PackageNotFoundError:
            cause = f"{package} is not installed"
        raise ImportError(f'{cause}. Install "django-durable-agents[{extra}]".') from error
