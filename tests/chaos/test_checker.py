"""Each rule finds its kind of bad row, in books that are in order without it."""

from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F

from django_agents.database.clock import clock
from django_agents.models import (
    Alarm,
    Approval,
    ApprovalEntry,
    Fiber,
    RunEvent,
    StepRecord,
    TaskRecord,
    WorkflowRun,
)
from django_agents.queue.models import State
from tests.chaos import checker
from tests.chaos.bank import tables
from tests.chaos.bank.producer import Producer, hire_clerks, set_clocks_going
from tests.chaos.bank.tables import Account, Act, Call, Entry, Fault, Order, Request, Start, Visit
from tests.chaos.bank.work import CRASHED, ChaosBranch
from tests.tasks.jobs import TASKS

PLAIN = {
    "latency": 0,
    "is_async": False,
    "harm": None,
    "is_flaky": False,
    "event": None,
    "approval": False,
    "approval_timeout": None,
    "sleep": 0,
    "has_fee": False,
    "is_screened": False,
    "dawdles": False,
    "bounces": False,
    "is_wire": True,
    "source": 1,
    "target": 2,
}


@pytest.fixture(scope="module")
def bank_tables(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        tables.create()
    yield
    with django_db_blocker.unblock():
        tables.drop()


@pytest.fixture
def a_good_day(bank_tables, agents, settings):
    settings.TASKS = TASKS
    producer = Producer(0, seed=1)
    set_clocks_going(producers=1)
    producer.transfer(**PLAIN | {"event": "early", "has_fee": True})
    producer.transfer(**PLAIN | {"bounces": True})
    producer.transfer(**PLAIN | {"approval": True})
    producer.transfer(**PLAIN | {"harm": "error", "is_wire": False})
    producer.payroll(latency=0, pages=2)
    producer.callbacks(count=3)
    for line in ("paced", "narrow"):
        producer.calls(line)
    for _ in range(2):
        producer.reconcile("ledger 1")
    agents.drain(raise_errors=False)
    producer.answer()
    agents.advance(3, raise_errors=False)
    # The kit's clock stands still while work runs.
    for start in Start.objects.all():
        Start.objects.filter(pk=start.pk).update(at=start.at + timedelta(microseconds=start.pk))


@pytest.fixture
def and_some_deals(a_good_day, agents):
    hire_clerks()
    producer = Producer(0, seed=1)
    producer.deal("auction", is_async=False, bid_after=None, closes_after=0.1)
    producer.deal("loan", is_async=True, rounds=2)
    producer.deal("sign-off")
    while WorkflowRun.objects.unfinished().exists():
        agents.advance(0.3)
        producer.answer()
    agents.drain()


def first(model, **which):
    return model.objects.filter(pk=model.objects.filter(**which).order_by("pk")[0].pk)


def again(rows, **changes):
    row = rows.get()
    row.pk = None
    vars(row).update(changes)
    row.save(force_insert=True)


def swap_two_callbacks():
    first(Start, method="book").update(at=clock.now() + timedelta(hours=1))


def interleave_two_visits():
    for execution, is_leaving in [("a", False), ("b", False), ("a", True)]:
        Visit.objects.create(execution=execution, branch="0-0", is_leaving=is_leaving)


def overfill(line, count):
    for is_leaving in (False, True):
        for execution in range(count):
            Call.objects.create(
                execution=execution, line=line, is_leaving=is_leaving, at=clock.now()
            )


def contradict_the_decision():
    step = first(StepRecord, kind="wait_for_approval")
    step.update(status="failed" if step.get().status == "complete" else "complete")


def end_no_bid():
    StepRecord.objects.filter(name__startswith="bids/").update(status="waiting")
    Approval.objects.update(status="cancelled")


def overfill_the_slots():
    wires = WorkflowRun.objects.filter(parent=None)
    wires.update(started_at=clock.now(), finished_at=clock.now() + timedelta(seconds=1))


BAD_ROWS = {
    "money_is_conserved": [
        lambda: first(Account).update(balance=F("balance") + 1),
        lambda: first(Entry).update(account=200),
        lambda: first(Entry).update(reference="another"),
    ],
    "each_effect_happened_once": [
        lambda: again(first(Entry, leg="debit"), amount=0),
        lambda: again(first(Entry, leg="page 1"), amount=0),
        lambda: first(Entry, leg="undo credit").delete(),
        lambda: first(StepRecord, name="fee").delete(),
        lambda: again(first(Entry, leg__startswith="instalment"), amount=0),
        lambda: first(Entry, leg__startswith="award").update(leg="award another"),
    ],
    "recorded_results_stand": [
        lambda: first(StepRecord, name="quote").update(encoded_result='"another"'),
    ],
    "accepted_work_finished": [
        lambda: again(first(Order, kind="transfer"), reference="lost"),
        lambda: first(Start, method="book").delete(),
        lambda: first(Call, line="paced", is_leaving=True).delete(),
        lambda: first(Fiber).update(status="running"),
        lambda: again(first(Order, kind="loan"), reference="lost"),
        lambda: first(WorkflowRun, workflow="ChaosFee").update(finished_at=None),
    ],
    "only_accepted_work_ran": [
        lambda: first(Order, kind="transfer").delete(),
        lambda: first(Order, kind="callbacks").delete(),
        lambda: first(Order, kind="calls").delete(),
        lambda: first(Order, kind="auction").delete(),
    ],
    "runs_ended_as_they_should": [
        lambda: first(WorkflowRun, status="errored").update(error="OperationalError: gone"),
        lambda: first(StepRecord, is_undo=True).delete(),
        lambda: again(first(Act), action="terminated"),
    ],
    "each_approval_had_one_outcome": [
        lambda: again(first(Approval)),
        lambda: again(first(ApprovalEntry), action="expired"),
        lambda: again(first(Act, action__in=["approved", "rejected"])),
        contradict_the_decision,
    ],
    "each_event_and_child_came_once": [
        lambda: again(first(RunEvent), consumed=False),
        lambda: first(RunEvent).update(consumed=False),
        lambda: again(first(WorkflowRun, workflow="ChaosFee"), workflow_id="twin"),
    ],
    "isolated_steps_harmed_only_their_attempts": [
        lambda: first(StepRecord, name="receipt").update(encoded_result='"agents-runner"'),
        lambda: first(StepRecord, name="receipt").update(attempts=1),
    ],
    "slots_were_not_overfilled": [overfill_the_slots],
    "deals_completed_and_left_nothing_open": [
        lambda: first(WorkflowRun, workflow="ChaosSignOff").update(status="waiting"),
        lambda: first(StepRecord, name__startswith="bids/").update(
            status="waiting", finished_at=None
        ),
        lambda: first(Approval, quorum=2).update(status="pending"),
    ],
    "each_branch_used_its_own_results": [
        lambda: first(StepRecord, name="sides/buyer/quote").update(encoded_result='"another"'),
        lambda: first(StepRecord, name="sides/seller/reserve").delete(),
    ],
    "each_race_had_one_winner": [
        lambda: first(StepRecord, name="settle").update(encoded_result='"settle another"'),
        end_no_bid,
        lambda: first(RunEvent, type="bid").update(consumed=False),
        lambda: again(first(RunEvent, type="bid"), key="another"),
    ],
    "each_round_went_on_from_the_last": [
        lambda: again(first(WorkflowRun, continued_as__isnull=False), workflow_id="twin"),
        lambda: first(StepRecord, name="token").update(encoded_result='"another"'),
        lambda: first(StepRecord, name="pay", occurrence=1).delete(),
        lambda: first(WorkflowRun, round=2).update(encoded_result='"another"'),
    ],
    "only_those_who_held_a_vote_used_it": [
        lambda: again(first(ApprovalEntry, action="delegated")),
        lambda: first(ApprovalEntry, action="delegated").update(encoded_user_pk="5"),
        lambda: first(WorkflowRun, workflow="ChaosSignOff").update(encoded_result="[1, 5]"),
        lambda: again(first(Act, action__endswith="voted"), action="5 voted"),
    ],
    "callbacks_first_ran_in_order": [swap_two_callbacks],
    "callbacks_took_turns": [interleave_two_visits],
    "each_hook_was_owed_once": [
        lambda: first(Start, method="on_fiber_complete").delete(),
        lambda: again(first(Start, method="on_workflow_error"), execution="x", key="another"),
    ],
    "nothing_ran_again_without_cause": [
        lambda: again(first(Start, method="each_second"), execution="x"),
        lambda: again(first(Start, method="book"), execution="x"),
        lambda: again(first(Start, method="book"), execution="x", cause="loss", key="another"),
    ],
    "each_tick_is_accounted_for_once": [
        lambda: Start.objects.filter(method="each_period").latest("pk").delete(),
        lambda: first(Alarm, type="cron").update(encoded_record='{"missed": 1}'),
        lambda: first(Alarm, type="cron").update(scheduled_for=clock.now() - timedelta(seconds=2)),
    ],
    "no_rate_was_exceeded": [lambda: again(first(Call, line="paced"), execution="x")],
    "no_line_was_overfilled": [lambda: overfill("narrow", 3), lambda: overfill("ledger 1", 2)],
    "work_under_limits_completed": [
        lambda: first(WorkflowRun, workflow="ChaosCalls").update(status="waiting"),
        lambda: first(TaskRecord).update(status="errored"),
    ],
    "unique_tasks_were_one_at_a_time": [
        lambda: first(Request).update(unfinished=2),
        lambda: first(Request).update(result_id="lost"),
    ],
    "nothing_is_stranded": [
        lambda: first(Alarm).update(state=State.LIMITED),
        lambda: first(Alarm).update(state=State.CLAIMED),
        lambda: first(Alarm).update(state=State.BLOCKED),
        lambda: ChaosBranch().queue("each_second"),
        lambda: first(WorkflowRun).update(slot_group=1),
        lambda: Fault.objects.create(pids=[], at=clock.now() + timedelta(seconds=2)),
    ],
    "each_silent_connection_was_given_up": [
        lambda: Fault.objects.create(pids=[], at=clock.now(), was_noticed=False),
    ],
    "only_repeated_harm_failed_work": [
        lambda: again(first(Start), execution="x", key="another", method=CRASHED),
        lambda: again(first(Start), execution="x", key="another", method="on_error"),
    ],
}


@pytest.mark.slow
def test_each_rule_finds_each_of_its_bad_rows_and_nothing_in_good_books(and_some_deals):
    assert checker.violations(checker.Books()) == []
    unseen = []
    for rule in checker.RULES:
        for number, plant in enumerate(BAD_ROWS[rule.__name__]):
            with transaction.atomic():
                plant()
                if not list(rule(checker.Books())):
                    unseen.append((rule.__name__, number))
                transaction.set_rollback(True)
    assert unseen == []


def test_a_tick_may_run_again_after_its_worker_was_lost(a_good_day):
    again(first(Start, method="each_second"), execution="x", cause="loss")

    assert checker.violations(checker.Books()) == []
