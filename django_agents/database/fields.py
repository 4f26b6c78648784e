"""The fields and the index that behave alike on every database."""

import re
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.core.logs import logger
from django_agents.database.dialects import exact_text_type

# Databases refuse NUL and lone surrogates. Each is stored as this mark, which Unicode reserves for
# a program's own use, and a stand-in from the private use area.
MARK = "\ufdd0"
UNSTORABLE = ["\0", MARK, *map(chr, range(0xD800, 0xE000))]
STAND_INS = {character: MARK + chr(0xE000 + i) for i, character in enumerate(UNSTORABLE)}
ORIGINALS = {stand_in: character for character, stand_in in STAND_INS.items()}
NEEDS_STAND_IN = re.compile(f"[\0{MARK}\ud800-\udfff]")
STAND_IN = re.compile(f"{MARK}[\ue000-\ue801]")


def escape(text: str) -> str:
    if NEEDS_STAND_IN.search(text) is None:
        return text
    return NEEDS_STAND_IN.sub(lambda found: STAND_INS[found[0]], text)


def unescape(text: str) -> str:
    return STAND_IN.sub(lambda found: ORIGINALS[found[0]], text)


if TYPE_CHECKING:
    CharField = models.CharField[Any, Any]
else:
    CharField = models.CharField


class ExactTextField(CharField):
    """Holds any text, and compares it exactly on every database."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return exact_text_type(connection, 2 * (self.max_length or 0))

    def get_prep_value(self, value: Any) -> Any:
        text = super().get_prep_value(value)
        return text and escape(text)

    def from_db_value(self, text: str | None, *_: object) -> str | None:
        return unescape(text) if text and MARK in text else text


class NamesField(models.JSONField):
    """A short list of names. Anything else reads as none, so that it stops no other row."""

    def from_db_value(self, text: str | None, *context: Any) -> list[str]:
        names = super().from_db_value(text, *context)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
        logger.error("%s is damaged in one row, and is read as empty: %.200r", self, text)
        return []


class NarrowIndex(models.Index):
    """Holds only the rows that match `where`, or all rows on a database that cannot do that.

    That is what `condition=` does, but with a warning on MySQL that users could only silence.
    """

    def __init__(self, *, name: str, fields: list[str], where: models.Q) -> None:
        super().__init__(name=name, fields=fields)
        self.where = where

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        can_narrow = schema_editor.connection.features.supports_partial_indexes
        condition = self.where if can_narrow else None
        index = models.Index(name=self.name, fields=self.fields, condition=condition)
        return index.create_sql(model, schema_editor, using, **kwargs)

    def deconstruct(self) -> Any:
        path, args, kwargs = super().deconstruct()
        return path, args, kwargs | {"where": self.where}
