"""A column for names, ids and keys."""

import re
from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.database.dialects import exact_text_type

if TYPE_CHECKING:
    CharField = models.CharField[Any, Any]
else:
    CharField = models.CharField

# Databases refuse NUL and lone surrogates. Each is stored as a mark, which Unicode reserves for
# a program's own use, and a stand-in from the private use area.
MARK = "\ufdd0"
UNSTORABLE = ["\0", MARK, *map(chr, range(0xD800, 0xE000))]
STAND_INS = {character: MARK + chr(0xE000 + i) for i, character in enumerate(UNSTORABLE)}
ORIGINALS = {stand_in: character for character, stand_in in STAND_INS.items()}
NEEDS_STAND_IN = re.compile(f"[\0{MARK}\ud800-\udfff]")
STAND_IN = re.compile(f"{MARK}[\ue000-\ue801]")


class ExactTextField(CharField):
    """Holds any text, and compares it exactly on every database."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return exact_text_type(connection, 2 * (self.max_length or 0))

    def get_prep_value(self, value: Any) -> Any:
        text = super().get_prep_value(value)
        return text and NEEDS_STAND_IN.sub(lambda found: STAND_INS[found[0]], text)

    def from_db_value(self, text: str | None, *_: object) -> str | None:
        if text and MARK in text:
            return STAND_IN.sub(lambda found: ORIGINALS[found[0]], text)
        return text
