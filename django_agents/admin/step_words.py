"""What the timeline calls a step or a branch, and what it says became of it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_agents.admin import attempts
from django_agents.admin.attempts import Unsettled
from django_agents.admin.outline import Branch
from django_agents.models import StepRecord, WorkflowRun
from django_agents.pages import display
from django_agents.workflows import limiting
from django_agents.workflows.records import CALLS, GROUPS, WAITS

LONGEST_LABEL = 60


class State(NamedTuple):
    words: str
    tone: str


def fact(step: StepRecord, name: str) -> Any:
    return display.unless_damaged(lambda: step.facts[name])


def short_name(step: StepRecord, branch: Branch | None) -> str:
    """The name that the code gave it."""
    if branch is None:
        return str(step)
    name = step.name.removeprefix(branch.key.prefix)
    if name == step.name:  # A long name is stored without its middle.
        name = name.rpartition(f"/{branch.key.label}/")[2]
    return str(StepRecord(name=name, occurrence=step.occurrence, item=step.item))


def is_cut_short(step: StepRecord, run: WorkflowRun) -> bool:
    return run.is_finished and step.is_open and not step.is_undo


def is_expected(step: StepRecord) -> bool:
    """Whether it failed with an error that its `raises` names."""
    return step.status == "failed" and bool(fact(step, "is_expected"))


def note_limits(steps: Iterable[StepRecord]) -> None:
    """Give each step that waits for a limit its name, as `awaited_limit`."""
    for step in limiting.still_waiting(one for one in steps if one.is_open and fact(one, "limit")):
        vars(step)["awaited_limit"] = display.text(fact(step, "limit"), 2 * LONGEST_LABEL)


def note_maps(steps: Iterable[StepRecord], running: list[StepRecord]) -> None:
    """Mark each map that has an item running, as `is_under_way`."""
    wholes = {one.whole for one in running if one.kind == "map"}
    for step in steps:
        if step.key in wholes and step.is_open:
            vars(step)["is_under_way"] = True


def is_snoozed(step: StepRecord) -> bool:
    return step.kind in CALLS and step.status == "waiting" and step.wakes_at is not None


def state(step: StepRecord, run: WorkflowRun) -> State:
    if "is_under_way" in vars(step):
        return State(_("Under way"), "busy")
    if step.is_withdrawn:
        return State(_("Withdrawn") if step.kind in WAITS else _("Stopped"), "quiet")
    if is_cut_short(step, run):
        return State(_("Never finished"), "quiet")
    if is_expected(step):
        return State(_("Expected error"), "held")
    if limit := vars(step).get("awaited_limit"):
        return State(_("Waiting for the limit %(limit)s") % {"limit": limit}, "held")
    if is_snoozed(step):
        return State(_("Snoozed"), "held")
    if step.kind == "patch":
        return State(_patch(step), "quiet")
    if step.kind in GROUPS and step.is_open:
        return State(_("Undecided") if step.kind == "race" else _("Unfinished"), "held")
    tone = display.TONE_OF.get(step.status, "quiet")
    if step.kind in GROUPS and (first := fact(step, "first")) is not None:
        phrase = _("Won by “%(branch)s”") if tone == "good" else _("Failed in “%(branch)s”")
        return State(phrase % {"branch": display.text(first, LONGEST_LABEL)}, tone)
    return State(str(step.get_status_display()), tone)


def _patch(step: StepRecord) -> str:
    since = fact(step, "since")
    if not isinstance(since, int) or not since:
        return _("True from here on")
    return _("True from call %(num)d on") % {"num": since + 1}


def note(step: StepRecord, run: WorkflowRun, *, was_cut_off: bool) -> str:
    count = ngettext("%(num)d attempt", "%(num)d attempts", step.attempts)
    has_attempts_to_tell = step.attempts > 1 or step.status == "retrying"
    is_copied = run.forked_from_id and step.finished_at and step.finished_at < run.created_at
    parts = [
        step.kind,
        state(step, run).words,
        count % {"num": step.attempts} if has_attempts_to_tell else "",
        _("May have taken effect") if was_cut_off else "",
        _("Copied") if is_copied else "",
        *_model_and_tokens(step),
    ]
    return " · ".join(filter(None, parts))


def attempt_note(one: Unsettled, run: WorkflowRun) -> str:
    parts = [one.step.kind, one.how]
    if one.times > 1:
        parts.append(_("%(num)d times") % {"num": one.times})
    elif one.number > 1:
        parts.append(_("Attempt %(num)d") % {"num": one.number})
    if not one.is_running:
        has_effect = attempts.may_have_effect(one.step)
        parts.append(_("May have taken effect") if has_effect else _("Rolled back"))
    elif run.is_finished and not run.undoing:
        parts.append(_("Told to stop, but may take effect"))
    return " · ".join(parts)


def _model_and_tokens(step: StepRecord) -> list[str]:
    match fact(step, "tokens"):
        case [int() as read, int() as written] if read or written:
            counts = {"read": f"{read:,}", "written": f"{written:,}"}
            model = display.text(fact(step, "model") or "", LONGEST_LABEL)
            return [model, _("%(read)s tokens in, %(written)s out") % counts]
    return []


def branch_state(branch: Branch, group: StepRecord) -> State | None:
    """None where the record does not tell: it notes only the branch that stopped the others."""
    first = fact(group, "first") if group.is_settled else None
    if first == branch.key.label:
        return State(_("Won"), "good") if group.status == "complete" else State(_("Failed"), "bad")
    if first is not None and group.kind == "race" and group.status == "complete":
        return State(_("Lost"), "quiet")
    # In async code a branch may also withdraw a wait of its own accord, and go on.
    if branch.was_stopped and (first is not None or group.is_withdrawn):
        return State(_("Stopped"), "quiet")
    return None


def wakes(step: StepRecord, run: WorkflowRun) -> str:
    if step.wakes_at is None or is_cut_short(step, run) or "awaited_limit" in vars(step):
        return ""
    is_tried_again = step.status == "retrying" or is_snoozed(step)
    phrase = _("Next attempt: %(at)s") if is_tried_again else _("Waits until %(at)s")
    return phrase % {"at": display.on_the_clock(step.wakes_at)}
