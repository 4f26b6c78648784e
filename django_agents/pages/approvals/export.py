"""The record as CSV: one row for each entry of the approvals that a user may see."""

import csv
import io
import json
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_agents.core import values
from django_agents.core.names import normalize_text
from django_agents.database.routing import fresh
from django_agents.models import Approval, ApprovalEntry
from django_agents.pages import display, outline
from django_agents.pages.approvals import record, summary
from django_agents.workflows.approvals import eligibility, store
from django_agents.workflows.approvals.models import DECISIONS, VOTES

BATCH = 100
COLUMNS = [
    "approval",
    "title",
    "workflow",
    "workflow_id",
    "status",
    "time",
    "action",
    "user",
    "user_pk",
    "to",
    "reason",
    "values",
    "details",
]


class Day(forms.DateField):
    widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")

    def validate(self, value: date | None) -> None:
        if value is not None and not 1 < value.year < date.max.year:  # Its day would overflow.
            raise forms.ValidationError(self.error_messages["invalid"])


class ExportForm(forms.Form):
    since = Day(label=_("First day"), required=False)
    until = Day(label=_("Last day"), required=False)
    decider = forms.CharField(
        label=_("Decider"),
        required=False,
        max_length=255,
        help_text=_("A username, for only that person's decisions."),
    )

    def __init__(self, query: Any, user: Any) -> None:
        super().__init__(query if query.keys() & self.base_fields.keys() else None)
        visible = Approval.objects.filter(eligibility.is_visible_to(user))
        self._entries: QuerySet[ApprovalEntry] = ApprovalEntry.objects.all()
        if not eligibility.sees_all(user):
            self._entries = self._entries.filter(approval__in=visible)

    def clean_decider(self) -> Q:
        if not (name := self.cleaned_data["decider"]):
            return Q()
        # The record has the name of the time, and the account may have been renamed since.
        model = get_user_model()
        users = fresh(model._default_manager).filter(**{f"{model.USERNAME_FIELD}__iexact": name})
        is_theirs = Q(user_name__iexact=name) | Q(
            encoded_user_pk__in=[store.encoded_pk(one) for one in users]
        )
        decisions = is_theirs & Q(action__in=[*DECISIONS, *VOTES])
        if not self._entries.filter(decisions).exists():
            words = gettext("Nobody named “%(name)s” has decided a request that you can see.")
            raise forms.ValidationError(words, params={"name": display.text(name)})
        return decisions

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and until < since:
            self.add_error("until", gettext("The last day is before the first."))

    def download(self) -> StreamingHttpResponse:
        entries = self._entries.filter(self.cleaned_data["decider"])
        if since := self.cleaned_data["since"]:
            entries = entries.filter(created_at__gte=_start_of(since))
        if until := self.cleaned_data["until"]:
            entries = entries.filter(created_at__lt=_start_of(until + timedelta(days=1)))
        return StreamingHttpResponse(
            _chunks(entries, timezone.get_current_timezone()),
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": 'attachment; filename="approvals.csv"'},
        )


def _start_of(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time.min))


def _chunks(entries: QuerySet[ApprovalEntry], zone: Any) -> Iterator[bytes]:
    yield _encoded([COLUMNS], "utf-8-sig")  # Excel reads UTF-8 only after this mark.
    rows = entries.select_related("approval").defer("approval__encoded_metadata").order_by("pk")
    last = 0
    while page := list(rows.filter(pk__gt=last)[:BATCH]):
        yield _encoded([_row(entry, zone) for entry in page], "utf-8")
        last = page[-1].pk


def _encoded(rows: list[list[str]], encoding: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode(encoding, "backslashreplace")


def _row(entry: ApprovalEntry, zone: Any) -> list[str]:
    approval = entry.approval
    status = "expired" if approval.is_overdue else approval.outcome or approval.status
    user_pk = display.unless_damaged(lambda: entry.user_pk)
    cells = [
        approval.pk,
        approval,
        approval.workflow,
        approval.workflow_id,
        status,
        entry.created_at.astimezone(zone).isoformat(timespec="seconds"),
        approval.outcome if entry.action == "decided" else entry.action,
        entry.user_name,
        "" if user_pk is None else user_pk,
        ", ".join(display.unless_damaged(lambda: entry.to) or ()),
        entry.reason,
        _values(approval, entry),
        _in_json(approval.encoded_details) if entry.action == "requested" else "",
    ]
    return [_as_text(str(cell)) for cell in cells]


def _values(approval: Approval, entry: ApprovalEntry) -> str:
    if fields := record.fields_of(entry):
        return summary.in_a_line(fields)
    stored = approval.encoded_initial if entry.action == "requested" else entry.encoded_metadata
    return _in_json(stored) if values.is_typed(stored) else "" if stored == "null" else stored


def _in_json(encoded: str) -> str:
    def convert() -> str:
        value = outline.read(encoded)
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False, default=str)

    text = display.unless_damaged(convert)
    return encoded if text is None else text


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    is_formula = cell.startswith(("\t", "\r")) or normalize_text(cell[:1000]).startswith(
        tuple("=+-@")
    )
    return f"'{cell}" if is_formula else cell
