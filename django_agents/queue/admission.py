"""Applies the lanes' concurrency limits and order to the alarms that are being claimed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from django_agents.database.clock import clock
from django_agents.database.compiled import statements
from django_agents.database.pipeline import Future
from django_agents.database.querysets import chunks
from django_agents.queue import alarms, lanes, store
from django_agents.queue.alarms import LANES_PER_QUERY, rules
from django_agents.queue.models import WAKE_UP, Alarm, RunsOn, State

MOST_MERGED = 200
FEW_LANES = 8
# Fewer lanes with several alarms each cost less than many lanes with one.
FAIR_SHARE = 10
# How soon a lane is rechecked when another transaction has locked an earlier alarm of it.
RECHECK_DELAY = timedelta(milliseconds=50)


@dataclass
class Entry:
    """One lane's part in a claim."""

    candidates: list[Alarm]  # From the ready queue, and locked.
    vacancies: int
    has_backlog: bool
    most: int = 0
    picks: list[Alarm] = field(default_factory=list)
    passed_over: Alarm | None = None  # An earlier alarm of the lane, which this claim lacks.

    def __post_init__(self) -> None:
        self.first = self.candidates[0]
        self.work = [alarm for alarm in self.candidates if alarm.type != WAKE_UP]

    def end_chain(self) -> None:
        """Leave out the first pick that may not be claimed ahead, and those behind it."""
        for index, alarm in enumerate(self.picks if self.first.lane_width == 1 else ()):
            rule = rules.get(alarm.type)
            is_async = alarm.runs_on == RunsOn.LOOP and not alarms.merges(alarm.type)
            if index and (is_async or (rule and not rule.may_follow(alarm))):
                del self.picks[index:]
                return

    @property
    def is_crowding(self) -> bool:
        """Whether the lane is full after this claim, and had more ready alarms than vacancies."""
        return len(self.picks) >= self.vacancies and len(self.work) > max(self.vacancies, 0)


def admit(
    candidates: list[Alarm], *, budget: int, chain_length: int, serves: Callable[[Alarm], bool]
) -> tuple[list[list[Alarm]], bool]:
    """The chains to claim, and whether any candidate is left.

    A chain is consecutive alarms of one lane, which one thread runs in a row.
    """
    grouped = lanes.by_lane(candidates)
    locked = lanes.LockedLanes(candidates, of_interest=[State.BLOCKED, State.CLAIMED])
    earlier = _ask_for_earlier([alarm for alarm in candidates if alarm.type != WAKE_UP])
    states = locked.states()
    entries = []
    for lane, members in grouped.items():
        width = members[0].lane_width or 1
        state = states.get(lane, lanes.FREE)
        entry = Entry(members, width - state.holders, bool(state.first_blocked_id))
        if entry.vacancies > 0:
            if budget <= 0:
                continue  # It keeps its place in the queue.
            entry.most = chain_length if width == 1 else min(entry.vacancies, budget)
            if entry.has_backlog:
                entry.most = min(entry.most, max(budget // len(grouped), FAIR_SHARE))
                budget -= entry.most
            else:
                entry.picks = entry.work if _merges(entry.work) else entry.work[: entry.most]
                budget -= 1 if _merges(entry.work) else len(entry.picks)
        entries.append(entry)
    _pick_from_backlogs([entry for entry in entries if entry.has_backlog and entry.most], serves)
    for entry in entries:
        entry.end_chain()
    picks = [alarm for entry in entries for alarm in entry.picks]
    earlier += _ask_for_earlier([alarm for alarm in picks if alarm.state == State.BLOCKED])
    _keep_order(entries, earlier, held={alarm.id for alarm in candidates})
    return _settle(entries), len(entries) < len(grouped)


def _merges(members: list[Alarm]) -> bool:
    return bool(members) and alarms.merges(members[0].type)


def _pick_from_backlogs(entries: list[Entry], serves: Callable[[Alarm], bool]) -> None:
    for some in chunks(entries, LANES_PER_QUERY):
        most = max(entry.most for entry in some)
        backlogs = defaultdict(list)
        for lane, kind, *place in store.backlog.for_each([(e.first.lane,) for e in some], most):
            backlogs[lane].append(tuple(place))
            if len(backlogs[lane]) == most and alarms.merges(kind):
                backlogs[lane] = [row[2:] for row in store.backlog(lane, limit=MOST_MERGED)]
        # Read first and locked after, so that an alarm that is being cancelled is not overtaken.
        ids = [pk for places in backlogs.values() for _, _, pk in places]
        held = {alarm.id: alarm for alarm in store.lock(ids) if alarm.state == State.BLOCKED}
        for entry in some:
            held.update((alarm.id, alarm) for alarm in entry.work)
            backlog = backlogs[entry.first.lane]
            for _, _, pk in sorted(backlog + [alarm.place for alarm in entry.work]):
                is_full = len(entry.picks) >= (MOST_MERGED if _merges(entry.picks) else entry.most)
                if is_full or pk not in held or not serves(held[pk]):
                    break
                entry.picks.append(held[pk])


def _ask_for_earlier(members: list[Alarm]) -> list[Future[list[Any]]]:
    """For the unblocked alarms that may come before these in their lanes."""
    by_priority = defaultdict(list)
    for alarm in members:
        by_priority[alarm.sort_priority].append(alarm)
    return [
        store.earlier_in_lanes.ask({a.lane for a in alike}, *max(a.place for a in alike))
        for alike in by_priority.values()
    ]


def _keep_order(entries: list[Entry], earlier: list[Future[list[Any]]], held: set[int]) -> None:
    """Drop picks that would overtake an alarm that is locked, or is for another executor."""
    rows = [row for answer in earlier for row in answer.get()]
    ids = {pk for pk, kind in rows if pk not in held and kind != WAKE_UP}
    passed_over: dict[tuple[int, str], Alarm] = {}
    for alarm in sorted(store.placements(ids), key=lambda one: one.place) if ids else ():
        if alarm.lane_width is not None:  # The others take no place in their lane.
            passed_over.setdefault((alarm.lane, alarm.queue), alarm)
    for entry in entries if passed_over else ():
        for index, alarm in enumerate(entry.picks):
            if (first := passed_over.get((alarm.lane, alarm.queue), alarm)).place < alarm.place:
                entry.passed_over = first
                del entry.picks[index:]
                break


def _settle(entries: list[Entry]) -> list[list[Alarm]]:
    chains: list[list[Alarm]] = []
    to_block: list[int] = []
    spent: list[int] = []
    wake_ups: list[Alarm] = []
    for entry in entries:
        picked = {alarm.id for alarm in entry.picks}
        left = [alarm.id for alarm in entry.work if alarm.id not in picked]
        to_block += left
        spent += [alarm.id for alarm in entry.candidates if alarm.type == WAKE_UP]
        if _merges(entry.picks):
            spent += [alarm.id for alarm in entry.picks[1:]]
            chains.append(entry.picks[:1])
        elif entry.picks and entry.first.lane_width == 1:
            chains.append(entry.picks)
        else:
            chains += [[alarm] for alarm in entry.picks]
        if entry.vacancies > len(entry.picks) and (left or entry.has_backlog):
            wake_ups.append(_next_wake_up(entry))
    lanes.block(to_block)
    statements.delete(Alarm, spent)
    # Where a few lanes crowd the front of the queue, there is likely more of them behind.
    crowding = [entry.first.lane for entry in entries if entry.is_crowding]
    if len(crowding) <= FEW_LANES:
        lanes.block_the_rest(crowding)
    alarms.add_all(wake_ups)
    return chains


def _next_wake_up(entry: Entry) -> Alarm:
    """A wake-up for a lane that still has vacancies."""
    if entry.picks:
        return alarms.wake_up_for(entry.picks[-1])
    ids = [row[-1] for row in store.backlog(entry.first.lane, limit=1)]
    # It waits in the ready queue of the alarm that must go first, which may have no capacity.
    head = entry.passed_over or [*store.placements(ids), entry.first][0]
    return alarms.wake_up_for(head, clock.now() + RECHECK_DELAY)
