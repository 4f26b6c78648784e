"""Classes as people write them."""

import enum
import threading
from dataclasses import InitVar, dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import pydantic
from django.db import models

from django_agents import Secret

T = TypeVar("T")


class Colour(enum.Enum):
    RED = enum.auto()
    DARK_GREEN = enum.auto()


class Level(enum.IntEnum):
    LOW = 1


class Unit(enum.StrEnum):
    KILO = "kg"


class Setting(enum.StrEnum):
    PASSWORD = enum.auto()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Size(models.TextChoices):
    SMALL = "S"


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Line:
    sku: str
    price: Decimal = Decimal(0)


@dataclass
class Order:
    number: int
    lines: list[Line] = field(default_factory=list)
    note: Any = None

    @dataclass
    class Inner:
        size: Size


@dataclass
class Converted:
    """Its constructor would refuse what it has made."""

    day: Any
    factor: InitVar[int]
    total: int = field(init=False)

    def __post_init__(self, factor):
        self.day = date.fromisoformat(self.day)
        self.total = self.derived = 2 * factor

    @cached_property
    def lock(self):
        return threading.Lock()


@dataclass
class Box(Generic[T]):
    held: T


class Hook(pydantic.BaseModel, extra="allow"):
    url: pydantic.HttpUrl
    from_: IPv4Address | None = pydantic.Field(None, alias="from")
    folder: Path | None = None
    cents: int = 0
    hidden: str = pydantic.Field("", exclude=True)
    anything: Any = None
    _tries: int = 0

    @pydantic.field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


class Page(pydantic.BaseModel, Generic[T]):
    items: list[T]


class Tags(pydantic.RootModel[list[str]]):
    pass


class Login(pydantic.BaseModel):
    word: pydantic.SecretStr
    pin: Secret[int] | None = None


@pydantic.dataclasses.dataclass
class Link:
    address: IPv4Address
    tries: int = pydantic.Field(default=3)


@dataclass
class Price:
    cents: int

    @property
    def cents(self):
        return self._cents

    @cents.setter
    def cents(self, euros):
        self._cents = euros * 100


class Weighed(Line):
    __slots__ = ("grams",)


Counts = pydantic.RootModel[dict[str, int]]
