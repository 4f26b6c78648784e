"""Renders stored values."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from django.db.models import QuerySet, TextField
from django.db.models.functions import Substr
from django.template.defaultfilters import filesizeformat
from django.utils import formats
from django.utils.html import format_html, format_html_join
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_agents.core import plain_json
from django_agents.core.durations import describe
from django_agents.pages import display, outline
from django_agents.pages.masking import masked

T = TypeVar("T")

LONGEST = 20_000
# The limits of `readable`.
MOST_PARTS = 2_000
MOST_CHARACTERS = 100_000
MOST_COLUMNS = 8
DEEPEST = 8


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


def plain(excerpt: str) -> Shown | None:
    return value(excerpt, decode=plain_json.decode)


def value(
    excerpt: str, limit: int = LONGEST, decode: Callable[[str], Any] = outline.read
) -> Shown | None:
    """For operators: exact but for what is masked, and truncated when long."""
    if excerpt == "null":
        return None
    if len(excerpt) > limit:
        remark = _("This is cut: only its first %(num)d characters are shown, as they are stored.")
        return Shown(display.lines(masked(excerpt[:limit])), remark % {"num": limit})
    excerpt = masked(excerpt)
    laid_out = display.unless_damaged(lambda: _laid_out(excerpt, decode(excerpt)))
    if laid_out is None:
        return Shown(display.lines(excerpt), _("This cannot be read, so it is shown as stored."))
    return Shown(display.lines(laid_out))


def _laid_out(encoded: str, decoded: Any) -> str:
    """As JSON where that says everything, and else as Python, which shows the types."""
    if json.loads(encoded) == decoded:
        return json.dumps(decoded, indent=2, ensure_ascii=False)
    return outline.as_python(decoded)


def progress_bar(excerpt: str) -> str:
    """Progress that follows the convention of `percent`, `message`, `step` and `status`."""
    progress = display.unless_damaged(lambda: plain_json.decode(excerpt))
    if isinstance(progress, str):
        progress = {"message": progress}
    if not isinstance(progress, dict):
        return ""
    said = [progress[key] for key in ("step", "message", "status") if progress.get(key)]
    words = " · ".join(display.text(part, 200) for part in said)
    share = progress.get("percent")
    if type(share) not in (int, float):
        return words and format_html('<span class="ag-progress">{}</span>', words)
    percent = round(100 * min(1, max(0, share)))  # type: ignore[type-var,operator]
    return format_html(
        '<span class="ag-progress"><progress max="100" value="{0}" aria-label="{2}"></progress>'
        "<b>{0}%</b><span>{1}</span></span>",
        percent,
        words,
        _("Progress"),
    )


def readable(encoded: str) -> str:
    """For non-programmers: as labels, lists and tables."""
    if encoded == "null":
        return ""
    layout = Layout()
    html = display.unless_damaged(lambda: layout.of(outline.read(encoded)))
    if html is None:
        return format_html('<p class="ag-warning">{}</p>', _("This is damaged and cannot be read."))
    warning = _("This is too large to show in full. Only its beginning is here.")
    return format_html(
        '<div class="ag-readable">{}</div>{}',
        html,
        format_html('<p class="ag-warning">{}</p>', warning) if layout.is_cut else "",
    )


class Layout:
    def __init__(self) -> None:
        self.is_cut = False
        self._parts = MOST_PARTS
        self._characters = MOST_CHARACTERS

    def of(self, value: Any, depth: int = 0) -> str:
        if not isinstance(value, dict | list | tuple | set | frozenset):
            return format_html("<span>{}</span>", self._within_limit(_words(value)))
        if not value:
            return "—"
        if depth == DEEPEST:
            self.is_cut = True
            return "…"
        if isinstance(value, dict):
            pairs = (
                (self._label(key), self.of(value[key], depth + 1)) for key in self._some(value)
            )
            return format_html("<dl>{}</dl>", format_html_join("", "<dt>{}</dt><dd>{}</dd>", pairs))
        if _is_table(value):
            return self._table(value, depth + 1)
        return _wrapped("ul", "li", (self.of(item, depth + 1) for item in self._some(value)))

    def _table(self, rows: Collection[dict[Any, Any]], depth: int) -> str:
        columns = list(next(iter(rows)))
        head = _wrapped("tr", "th", map(self._label, columns))
        body = (
            [_wrapped("tr", "td", (self.of(row[key], depth) for key in self._some(columns)))]
            for row in self._some(rows)
        )
        return format_html(
            '<div class="ag-scroll"><table><thead>{}</thead><tbody>{}</tbody></table></div>',
            head,
            format_html_join("", "{}", body),
        )

    def _label(self, key: Any) -> str:
        words = self._within_limit(_words(key))
        return str(capfirst(words.replace("_", " "))) if words.isidentifier() else words

    def _some(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._parts <= 0 or self._characters <= 0:
                self.is_cut = True
                return
            self._parts -= 1
            yield item

    def _within_limit(self, words: str) -> str:
        kept = words[: self._characters]
        self._characters -= len(kept)
        self.is_cut |= len(kept) < len(words)
        return display.lines(kept)


def _wrapped(outer: str, inner: str, items: Iterable[str]) -> str:
    html = format_html_join("", "<{0}>{1}</{0}>", ((inner, item) for item in items))
    return format_html("<{0}>{1}</{0}>", outer, html)


def _is_table(rows: Collection[Any]) -> bool:
    first = next(iter(rows))
    if not isinstance(first, dict) or not 0 < len(first) <= MOST_COLUMNS:
        return False
    return all(isinstance(row, dict) and row.keys() == first.keys() for row in rows)


def _words(value: Any) -> str:
    if value is None or value == "":
        return "—"
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, datetime):
        return display.on_the_clock(value)
    if isinstance(value, date | time | Decimal | float):
        return str(formats.localize(value))
    if isinstance(value, timedelta):
        return describe(value)
    if isinstance(value, bytes):
        return _("%(size)s of data") % {"size": filesizeformat(len(value))}
    return display.unless_damaged(lambda: str(value)) or _("A number too long to show")
