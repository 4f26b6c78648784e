"""The names that values' classes are stored under. A name is looked up, and never imported."""

import sys
from typing import Any

from django_agents.core.conversion import hint_for
from django_agents.core.errors import InvalidType, UnknownValue
from django_agents.core.names import printable
from django_agents.core.packing import Refusal

PACKAGE = "django_agents"


def path_of(value: object) -> str:
    """That of its class, as "shop.agents:Order", with the module in which users find it."""
    cls = type(value)
    # pydantic may put `RootModel[int]` in the module of whoever first wrote that.
    origin = getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls
    module, name = origin.__module__, cls.__qualname__
    public = PACKAGE if module.startswith(f"{PACKAGE}.") else module.partition("._")[0]
    for path in (f"{public}:{name}", f"{module}:{name}"):
        if _look_up(path) is cls:
            return path
    raise Refusal(
        InvalidType,
        f"is of type {printable(cls.__name__)}, which a worker could not find as "
        f"{printable(f'{module}.{name}')}. Define it under that name, at the top of its module. "
        f"Or else: {hint_for(value)}",
    )


def find(path: str) -> type:
    if not isinstance(cls := _look_up(path), type):
        module, _, name = printable(path[:300]).partition(":")
        raise UnknownValue(
            f"A stored value is of the class {module}.{name}, which this process has not loaded. "
            f"Import it in agents.py. If it has moved, leave {name} in {module} as an alias."
        )
    return cls


def _look_up(path: str) -> object:
    module, _, name = path.partition(":")
    outer, bracket, arguments = name.partition("[")
    found: Any = sys.modules.get(module)
    for part in outer.split("."):
        if found is sys.modules[PACKAGE] and part in found.__all__:
            found = getattr(found, part)
        else:  # With `getattr`, a lazy module would import.
            found = getattr(found, "__dict__", {}).get(part)
    if bracket and isinstance(found, type):
        # pydantic makes `Page[Order]` where it is first written, which a worker may never pass.
        made: list[type] = type.__subclasses__(found)
        return next((one for one in made if one.__name__.endswith(f"[{arguments}")), found)
    return found
