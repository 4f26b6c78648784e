"""As tests/compatibility/test_surface.py, for the names that need an LLM library to import."""

from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

from tests.compatibility import surface

EXPORTED = [f"{path}.{name}" for path in surface.LLM for name in import_module(path).__all__]


def describe():
    return [*EXPORTED, *sorted(surface.definitions(surface.documented(of_llms=True)))]


def test_the_public_surface_is_the_pinned_one():
    assert describe() == Path(__file__).with_name("surface.txt").read_text().splitlines()


def test_the_reference_lists_what_is_exported_and_nothing_else():
    documented = surface.documented(of_llms=True)
    assert set(map(resolve_name, documented)) == set(map(resolve_name, EXPORTED))
