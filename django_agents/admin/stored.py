"""Renders stored values for operators: exact, and truncated when long."""

import json
from collections.abc import Callable, Sequence
from pprint import pformat
from typing import Any, NamedTuple

from django.db.models import QuerySet, TextField
from django.db.models.functions import Substr
from django.utils.translation import gettext as _

from django_agents.admin import display
from django_agents.core import plain_json, values

LONGEST = 20_000


class Shown(NamedTuple):
    text: str
    remark: str = ""


def with_excerpts(rows: QuerySet[Any], columns: Sequence[str], limit: int = LONGEST) -> Any:
    """Gives each row `<column>_excerpt` in place of a column that may hold megabytes."""
    excerpts = {
        f"{column}_excerpt": Substr(column, 1, limit + 1, output_field=TextField())
        for column in columns
    }
    return rows.defer(*columns).annotate(**excerpts)


def value(excerpt: str, limit: int = LONGEST) -> Shown | None:
    return _shown(excerpt, limit, values.decode)


def plain(excerpt: str) -> Shown | None:
    return _shown(excerpt, LONGEST, plain_json.decode)


def _shown(excerpt: str, limit: int, decode: Callable[[str], Any]) -> Shown | None:
    if excerpt == "null":
        return None
    if len(excerpt) > limit:
        remark = _("This is cut: only its first %(num)d characters are shown, as they are stored.")
        return Shown(display.lines(excerpt[:limit]), remark % {"num": limit})
    laid_out = display.unless_damaged(lambda: _laid_out(excerpt, decode(excerpt)))
    if laid_out is None:
        return Shown(display.lines(excerpt), _("This cannot be read, so it is shown as stored."))
    return Shown(display.lines(laid_out))


def _laid_out(encoded: str, decoded: Any) -> str:
    """As JSON where that says everything, and else as Python, which shows the types."""
    if json.loads(encoded) == decoded:
        return json.dumps(decoded, indent=2, ensure_ascii=False)
    return pformat(decoded, sort_dicts=False)


def progress_bar(excerpt: str) -> str:
    return display.progress_bar(display.unless_damaged(lambda: plain_json.decode(excerpt)))
