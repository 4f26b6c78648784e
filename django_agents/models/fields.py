"""A column for names, ids and keys."""

from typing import TYPE_CHECKING, Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from django_agents.database import exact_text
from django_agents.database.dialects import exact_text_type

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
        return text and exact_text.escape(text)

    def from_db_value(self, text: str | None, *_: object) -> str | None:
        return exact_text.unescape(text) if text and exact_text.MARK in text else text
