"""Failed work, grouped by its kind, its name, its step and its error."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, Count, F, Max, Min, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.fields import TextField
from django.db.models.functions import Coalesce, Lower, StrIndex, Substr
from django.db.models.lookups import Contains, IRegex, Regex
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.admin import error_patterns, lists
from django_agents.admin.error_patterns import Pattern
from django_agents.core.failures import storable
from django_agents.core.moments import to_utc
from django_agents.database.querysets import chunks
from django_agents.models import Fiber, Schedule, StepRecord, TaskRecord, WorkflowRun
from django_agents.pages import display
from django_agents.queue.models import State
from django_agents.workflows.models import WHOLE

# Of each kind, the newest.
MOST_READ = 10_000
NAMES_ITS_STEP = "StepError: "
STEP_ERROR = re.compile(r"StepError: Step (['\"])(.*?)\1 failed with (.*)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Kind:
    label: Any
    model: Any
    condition: Q
    names: tuple[str, ...]
    error: Any
    at: Any  # When it failed.
    step: Any = None
    is_json: bool = False  # Whether `error` is the inside of a JSON string.
    is_recurring: bool = False  # Then it is failing now, however long ago it ran.

    def as_stored(self, text: str) -> str:
        return json.dumps(text)[1:-1] if self.is_json else text

    def as_read(self, stored: str) -> str:
        decoded = self.is_json and display.unless_damaged(lambda: json.loads(f'"{stored}"'))
        return decoded or stored

    def containing(self, term: str) -> Q:
        plain = " ".join(term.split())
        if plain == term.strip() and plain.isascii() and plain.isprintable():  # That is quicker.
            return Q(Contains(Lower(self.error), self.as_stored(plain).lower()))
        return Q(IRegex(self.error, error_patterns.containing(term, self.as_stored)))


def _in_record(after: str, before: str) -> Any:
    """A part of a schedule's last outcome. Quotes are escaped inside it, so these occur once."""
    start = StrIndex("encoded_record", Value(after)) + len(after)
    rest = Substr("encoded_record", start)
    part = Substr(rest, 1, StrIndex(rest, Value(before)) - 1)
    is_there = Q(encoded_record__contains=after) & Q(encoded_record__contains=before)
    return Case(When(is_there, then=part), default=Value(""), output_field=TextField())


def _text(expression: Any) -> Any:
    return Coalesce(expression, Value(""), output_field=TextField())


_ERRORED = Q(status="errored")
_ERROR, _END = _text("error"), F("finished_at")
_RECORDED_ERROR = _in_record('"error": "', '", "traceback": "')
_FAILING = Q(failed_runs__gt=0) & ~Q(state=State.FAILED)
_CALLBACK = ("agent_label", "callback")
_blamed = StepRecord.objects.filter(
    run_id=OuterRef("pk"), position=OuterRef("failed_step"), item=WHOLE, is_undo=False
)
# Most errors of runs name their step, which saves looking it up.
_STEP = Case(When(~Q(error__startswith=NAMES_ITS_STEP), then=Subquery(_blamed.values("name")[:1])))
_ticks = TaskRecord.objects.filter(_ERRORED, path=OuterRef("callback"), schedule_id=OuterRef("pk"))
_last_tick = _ticks.order_by("-pk")[:1]

KINDS = {
    "run": Kind(_("Run"), WorkflowRun, _ERRORED, ("workflow",), _ERROR, _END, _STEP),
    "task": Kind(_("Task"), TaskRecord, _ERRORED, ("path",), _ERROR, _END),
    "fiber": Kind(_("Fiber"), Fiber, _ERRORED, _CALLBACK, _ERROR, _END),
    "callback": Kind(
        _("Callback"),
        Schedule,
        Q(state=State.FAILED),
        _CALLBACK,
        _RECORDED_ERROR,
        F("due_at"),
        is_json=True,
    ),
    "recurring": Kind(
        _("Recurring schedule"),
        Schedule,
        _FAILING & ~Q(agent_label=""),
        _CALLBACK,
        _RECORDED_ERROR,
        _in_record('"at": "', '+00:00"'),
        is_json=True,
        is_recurring=True,
    ),
    "recurring task": Kind(
        _("Recurring schedule"),
        Schedule,
        _FAILING & Q(agent_label=""),
        ("callback",),
        _text(Subquery(_last_tick.values("error"))),
        Subquery(_last_tick.values("finished_at")),
        is_recurring=True,
    ),
}


class Key(NamedTuple):
    """What the rows of a group have in common."""

    kind: str
    names: tuple[str, ...]
    step: str | None
    pattern: Pattern
    since: datetime | None

    def encode(self) -> str:
        parts = [*self[:4], self.since and self.since.isoformat()]
        text = json.dumps(parts, ensure_ascii=False)
        return urlsafe_base64_encode(text.encode(errors="surrogatepass"))

    @classmethod
    def decode(cls, token: str) -> "Key | None":
        def read() -> Key:
            kind, names, step, (text, is_whole), since = json.loads(urlsafe_base64_decode(token))
            names = dict(zip(KINDS[kind].names, map(str, names), strict=True)).values()
            pattern = Pattern(storable(text, 2 * error_patterns.LONGEST_READ), bool(is_whole))
            step, since = step and str(step), since and to_utc(datetime.fromisoformat(since))
            return cls(kind, tuple(names), step or None, pattern, since or None)

        return display.unless_damaged(read)

    def narrow(self, rows: Any) -> Any:
        kind = KINDS[self.kind]
        rows = rows.filter(kind.condition, **dict(zip(kind.names, self.names, strict=True)))
        matches = Regex(kind.error, self.pattern.as_regex(kind.as_stored))
        # In a CASE, or the planner would expect few rows, and read them all to sort them.
        rows = rows.filter(Case(When(matches, then=True), default=False))
        if kind.step is not None and not self.pattern.text.startswith(NAMES_ITS_STEP):
            rows = rows.alias(its_step=kind.step).filter(its_step=self.step)
        return _since(kind, rows, self.since)

    def _step_and_error(self) -> tuple[str | None, str]:
        found = STEP_ERROR.fullmatch(error := str(self.pattern))
        return (found[2], found[3]) if found and self.kind == "run" else (self.step, error)

    @property
    def error(self) -> str:
        error = display.text(self._step_and_error()[1], 2 * error_patterns.LONGEST_PATTERN)
        return error or gettext("Its error is no longer stored.")

    @property
    def name(self) -> str:
        return display.text(".".join(filter(None, self.names)))

    @property
    def step_name(self) -> str:
        return display.text(self._step_and_error()[0] or "")

    def __str__(self) -> str:
        return " · ".join(filter(None, [self.name, self.step_name, self.error]))


class Group(NamedTuple):
    key: Key
    size: int
    first: datetime | None
    last: datetime | None
    example_id: int
    is_partial: bool = False  # Older failures were not read.

    @property
    def size_in_words(self) -> str:
        return lists.count_in_words(self.size + self.is_partial, self.size)


def recent(name: str, rows: QuerySet[Any], since: datetime | None) -> list[Group]:
    """The groups of one kind among `rows`."""
    kind = KINDS[name]
    rows = rows.filter(kind.condition)
    if kind.is_recurring:
        return list(_groups(name, _read(kind, rows), None))
    newest = _since(kind, rows, since).order_by(kind.at.desc()).values_list(kind.at, flat=True)
    beyond = list(newest[MOST_READ : MOST_READ + 1])
    groups = _groups(name, _read(kind, _since(kind, rows, beyond[0] if beyond else since)), since)
    return [group._replace(is_partial=bool(beyond)) for group in groups]


def among(model: Any, ids: list[Any]) -> list[Group]:
    """The largest first."""
    groups: list[Group] = []
    for name, kind in KINDS.items():
        if kind.model is model:
            failed = model._base_manager.filter(kind.condition)
            found = (one for some in chunks(ids) for one in _read(kind, failed.filter(pk__in=some)))
            groups += _groups(name, found, None)
    return sorted(groups, key=lambda group: -group.size)


def with_error(model: Any, term: str) -> Q:
    """Those whose latest error has this text in it, also if they have attempts left."""
    if model is not Schedule:
        statuses = ["errored"] if model is WorkflowRun else ["errored", "queued"]
        return Q(status__in=statuses, error__isnull=False) & KINDS["task"].containing(term)
    own, of_task = KINDS["callback"], KINDS["recurring task"]
    has_failed = own.condition | Q(failed_runs__gt=0) | Q(failures__gt=0)
    return (has_failed & own.containing(term)) | (of_task.condition & of_task.containing(term))


def _since(kind: Kind, rows: Any, since: datetime | None) -> Any:
    if since is None or kind.is_recurring:
        return rows
    return rows.alias(failed_at=kind.at).filter(failed_at__gte=since)


def _read(kind: Kind, rows: Any) -> Any:
    """One row for each distinct error."""
    text = kind.error if kind.is_json else Substr(kind.error, 1, error_patterns.LONGEST_READ)
    shared = {"text": text} | ({} if kind.step is None else {"its_step": kind.step})
    totals = {"size": Count("*"), "first": Min(kind.at), "last": Max(kind.at), "latest": Max("pk")}
    return rows.order_by().values(*kind.names, **shared).annotate(**totals)


def _groups(name: str, found: Iterable[dict[str, Any]], since: datetime | None) -> Iterator[Group]:
    kind = KINDS[name]
    by_place: dict[Any, list[dict[str, Any]]] = defaultdict(list)
    for row in found:
        row["text"] = kind.as_read(row["text"])
        by_place[tuple(row[one] for one in kind.names), row.get("its_step")].append(row)
    for (names, step), rows in by_place.items():
        counts: Counter[str] = Counter()
        for row in rows:
            counts[row["text"]] += row["size"]
        pattern_of, alike = dict(error_patterns.patterns_of(counts)), defaultdict(list)
        for row in rows:
            alike[pattern_of[row["text"]]].append(row)
        for pattern, members in alike.items():
            yield Group(
                Key(name, names, step, pattern, since),
                sum(one["size"] for one in members),
                min(filter(None, (_moment(one["first"]) for one in members)), default=None),
                max(filter(None, (_moment(one["last"]) for one in members)), default=None),
                max(one["latest"] for one in members),
            )


def _moment(value: datetime | str | None) -> datetime | None:
    if isinstance(value, str):
        return display.unless_damaged(lambda: datetime.fromisoformat(f"{value}+00:00"))
    return value
