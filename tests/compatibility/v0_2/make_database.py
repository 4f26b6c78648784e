"""How the rows were made: `python -m tests.compatibility.v0_2.make_database database`, or `chat`.

A real worker takes each piece of work as far as it can, and is killed. The result stands for what
users of 0.2 have stored, so this refuses to overwrite it. It uses private parts of 0.2, and need
not run on a later release.
"""

import os
import sys
import tempfile
from datetime import timedelta
from pathlib import Path

import django
from django.apps import apps
from django.core.management import call_command
from django.db import transaction
from django.test import override_settings
from django.utils import timezone

from tests.compatibility import dump
from tests.support import stop_at_gate, wait_until
from tests.support.gates import DIRECTORY_VARIABLE, Gates
from tests.support.processes import Processes
from tests.support.workers import Workers

MODULES = [f"{__package__}.program", f"{__package__}.make_database"]
# Each of these holds a claim when the last worker is killed.
GATES = [
    "async callback",
    "async fiber",
    "async step",
    "isolated callback",
    "isolated step",
    "mid-branch",
    "mid-undo",
    "operation",
    "permit",
    "suspect",
    "third round",
    "unique task",
]
SLOW_STEPS = {"async", "gather", "isolated", "killed", "mid-undo", "rounds", "stopped"}


def rows(model):
    return apps.get_model("django_agents", model)._base_manager.all()


def wait_for_run(workflow_id, status="waiting"):
    return wait_until(rows("WorkflowRun").filter(workflow_id=workflow_id, status=status).first)


def hold_operations_after_one_batch():
    from django_agents.operations import handler

    add_to_history = handler._add_to_history

    def add_and_hold(*arguments):
        add_to_history(*arguments)
        transaction.on_commit(lambda: stop_at_gate("operation"))

    handler._add_to_history = add_and_hold


def start_worker(program, processes, **more):
    others = dict(program.SETTINGS)
    own = others.pop("DJANGO_AGENTS") | {"WORKER_TIMEOUT": 6} | more
    return Workers(processes).start(
        "--threads=16", modules=MODULES, settings=own, django_settings=others
    )


def ask_in_a_tenant(program, processes):
    from tests.compatibility.v0_2.tenancy import inside

    with override_settings(DJANGO_AGENTS=program.WITH_TENANTS), inside("7"):
        program.KeptChoice.start("Of a tenant", workflow_id="tenant")
    worker = start_worker(program, processes, **program.WITH_TENANTS)
    wait_for_run("tenant")
    wait_until(lambda: not rows("Alarm").filter(type="approval_email").exists())
    worker.kill()


def make_a_suspect(program, processes, gates):
    """Two workers die under one job, so the third isolates it."""
    program.KeptShop("suspect").queue("hold", "suspect")
    for times in (1, 2):
        worker = start_worker(program, processes)
        gates.wait_for("suspect", times)
        worker.kill()
    start_worker(program, processes)
    gates.wait_for("suspect", 3)


def start_schedules(program):
    from django_agents import Retry
    from django_agents.schedules import api, timing

    shop = program.KeptShop("schedules")
    shop.queue(shop.fetch)
    shop.queue(shop.snooze)
    shop.queue(shop.stumble, retry=Retry(5, delays=["3 hours", "4 hours"], on=OSError), timeout=60)
    shop.schedule("4 hours", shop.receive, program.VALUES, key="values")
    shop.schedule("4 hours", shop.record, "replaced", key="debounce", max_wait="5 hours")
    failing = shop.schedule_every("1 day", shop.fall)
    api.run_now(failing)
    retimed = shop.schedule_every("1 hour", shop.stamp, "retimed")
    api.retime(retimed, timing.Interval(timedelta(hours=20), timezone.now()))
    ending = shop.schedule_every("5 hours", shop.stamp, "until", until="12 hours", jitter="1 hour")
    secret = shop.schedule_every("30 days", shop.receive, program.VALUES)
    program.KeptIsolated().queue("hold", "isolated callback")
    wait_until(rows("Alarm").filter(pk=failing.pk, failed_runs=1).exists)
    return {"failing": failing.id, "retimed": retimed.id, "secret": secret.id, "until": ending.id}


def use_up_limits(program, gates):
    """Of each pair, the first takes all that there is, and the second waits."""
    shop, rate = program.KeptShop("limits"), program.RATE
    shop.queue(shop.hold, "permit", limit=program.ONE_AT_A_TIME)
    gates.wait_for("permit")
    shop.queue(shop.record, "behind a permit", limit=program.ONE_AT_A_TIME)
    program.KeptMetered("two").queue("stamp", "two limits", limit=rate.per("both"))
    wait_until(rows("Bucket").filter(key="both").exists)
    program.KeptMetered("three").queue("stamp", "two limits", limit=rate.per("both"))
    for _ in range(2):
        shop.queue(shop.stamp, "callback", limit=rate.per("callback"))
        shop.spawn_fiber(shop.stamp_in_a_fiber, "fiber", limit=rate.per("fiber"))
        program.limited.enqueue("task")
        program.KeptMetered("one").queue("stamp", "rate_limit")


def fill_a_paused_queue(program):
    from django_agents import pause_queue, resume_queue

    pause_queue("paused")
    resume_queue("paused")
    pause_queue("paused")
    agent, tasks = program.KeptPaused(), {}
    for name, expires in [("expired", 0.1), ("expiring", "1 hour"), ("in time", "1 day")]:
        agent.queue(agent.record, f"callback {name}", expires=expires)
        agent.spawn_fiber(agent.record_in_a_fiber, f"fiber {name}", expires=expires)
        tasks[name] = program.expiring.using(queue_name="paused").enqueue(f"task {name}", expires)
    wait_until(rows("TaskRecord").filter(has_expired=True).exists)
    wait_until(rows("Fiber").filter(status="expired").exists)
    return tasks


def start_runs(program, gates):
    shop = program.KeptShop("runs")
    for workflow_id, workflow, payload, options in [
        ("async", program.KeptAsync, None, {}),
        ("timer", program.KeptTimer, None, {}),
        ("gather", program.KeptGather, None, {}),
        ("race open", program.KeptRace, "5 hours", {}),
        ("race won", program.KeptRace, "1 hour", {}),
        ("stopped", program.KeptStopped, None, {}),
        ("two failures", program.KeptTwoFailures, None, {}),
        ("rounds", program.KeptRounds, [], {}),
        ("records", program.KeptRecords, None, {}),
        ("start after", program.KeptLate, None, {"start_after": "4 hours"}),
        ("deadline", program.KeptSaga, "deadline", {"deadline": "5 hours"}),
        ("mid-undo", program.KeptSaga, "mid-undo", {}),
        ("in bulk", program.KeptSaga, "undone in bulk", {}),
        ("parent", program.KeptParent, None, {}),
        ("limited", program.KeptLimited, None, {}),
        ("timed out", program.KeptTimeout, "timed out", {}),
        ("killed", program.KeptKilled, "killed", {}),
        ("isolated", program.KeptIsolatedRun, None, {}),
        ("payout", program.KeptPayout, None, {}),
        ("decided", program.KeptChoice, "Decided", {}),
    ]:
        shop.run_workflow(workflow, payload, workflow_id=workflow_id, **options)
    for number in range(1, 5):
        shop.send_workflow_event("rounds", "mail", number, key=f"mail {number}")
    steps = rows("StepRecord").filter(run__workflow_id="async").exclude(finished_at=None)
    wait_until(steps.filter(name="quick").exists)
    shop.send_workflow_event("async", "go", "event")
    wait_until(steps.filter(name="go").exists)
    wait_for_run("mid-undo").terminate(undo=True)
    wait_for_run("two failures", "errored").retry()  # It fails again, at a later revision.
    gates.wait_for("loser")
    shop.send_workflow_event("stopped", "stop")


def start_an_operation(program, user):
    """One batch of it is done, in which one row had gone."""
    from django_agents.operations import api

    shop = program.KeptShop("bulk")
    ids = [shop.schedule("6 hours", shop.record, "cancelled in bulk").id for _ in range(27)]
    operation = api.select("schedule", "cancel", user, ids, timezone.now())
    shop.cancel_schedule(ids[0])
    api.start(operation.pk, {}, "", "default")
    return operation.pk


def wait_until_at_rest(gates):
    from django_agents.queue.models import State

    for name in GATES:
        gates.wait_for(name)
    wait_for_run("two failures", "errored")
    wait_for_run("timed out")
    wait_until(rows("ApprovalEntry").filter(action="reminded").exists)
    wait_until(lambda: rows("Alarm").exclude(encoded_verdict=None).count() == 2)
    attempts = rows("OpenAttempt").values_list("run__workflow_id", flat=True)
    wait_until(lambda: SLOW_STEPS.issubset(attempts.all()), describe=attempts.all)
    moving = rows("Alarm").filter(state__in=[State.READY, State.CLAIMED], queue="default")
    listed = moving.values_list("type", "callback", "subject_id", "state")
    wait_until(lambda: moving.count() == len(GATES), describe=lambda: list(listed.all()))


def decide_with_no_worker(program, people):
    """So the hooks and the mail about it are still to go."""
    ann, ben, cem, dan, eve = people
    shop = program.KeptShop("runs")
    payout = shop.get_workflow("payout").pending_approval
    payout.approve(by=ann, metadata=program.vote("9", "Seen by ann"))
    payout.approve(by=ben, metadata=program.vote("8", "Seen by ben"), reason="Too much")
    payout.delegate(by=cem, to=eve, reason="Away")
    payout.comment(by=dan, text="It is urgent")
    shop.get_workflow("decided").pending_approval.decide("later", by=ann, reason="Busy")


def operate_with_no_worker(program, user):
    from django_agents.operations import api, receipts

    def select(action, workflow_id):
        run = program.KeptShop("runs").get_workflow(workflow_id)
        return api.select("workflowrun", action, user, [run.pk], timezone.now())

    queued, stopped = select("terminate", "in bulk"), select("terminate", "timer")
    api.start(queued.pk, {"undo": True}, "Terminated", "default")
    api.start(stopped.pk, {"undo": False}, "Terminated", "default")
    api.stop(stopped)
    failed = select("terminate", "timer")
    api.start(failed.pk, {"undo": False}, "Terminated", "default")
    api.finish(failed.pk, "OSError: gave up")  # As a worker does that gives up.
    api.stop(failed)  # To remove its job.
    receipts.once("a-form-that-was-sent", lambda: {"answer": 1})
    selected = select("pause", "timer")
    return {
        "queued": queued.pk,
        "stopped": stopped.pk,
        "failed": failed.pk,
        "selected": selected.pk,
    }


def act_with_no_worker(program, people):
    shop = program.KeptShop("runs")
    shop.run_workflow(program.KeptEcho, program.VALUES, workflow_id="queued")
    shop.send_workflow_event("race won", "signed", "in time")
    shop.get_workflow("records").fork(from_step="middle", workflow_id="fork")
    shop.send_workflow_event("records", "go", program.VALUES)
    shop.disconnect(people[0])
    program.KeptIsolated().spawn_fiber("record_in_a_fiber", "isolated fiber")
    decide_with_no_worker(program, people)


def make(program, directory):
    from tests.testapp.models import Note

    gates, processes = Gates(directory), Processes(directory)
    people = program.create_people()
    try:
        ask_in_a_tenant(program, processes)
        make_a_suspect(program, processes, gates)
        began_at = timezone.now()
        schedules = start_schedules(program)
        use_up_limits(program, gates)
        tasks = fill_a_paused_queue(program)
        tasks["unique"] = program.export.enqueue(3)
        tasks["crashed"] = program.crashing.using(queue_name="crashed").enqueue()
        fiber = program.KeptShop("runs").spawn_fiber("crawl", key="crawl")
        start_runs(program, gates)
        operations = {"running": start_an_operation(program, people[0])}
        wait_until_at_rest(gates)
    except BaseException:
        print(*(process.output for process in processes.started), file=sys.stderr)
        raise
    finally:
        processes.kill_all()
    act_with_no_worker(program, people)
    operations |= operate_with_no_worker(program, people[0])
    tasks["keyed"] = program.send_code.enqueue(7, code="first")
    rows("Worker").update(host="old-host")
    return {
        "began_at": began_at,
        "made_at": timezone.now(),
        "schedules": schedules,
        "until_due_at": rows("Alarm").get(pk=schedules["until"]).due_at,
        "fiber": fiber.id,
        "tasks": {name: result.id for name, result in tasks.items()},
        "operations": operations,
        "idempotency_keys": dict(Note.objects.order_by("topic").values_list("topic", "text")),
    }


def make_database(directory):
    from tests.compatibility.v0_2 import program

    with override_settings(**program.SETTINGS):
        return make(program, directory)


def make_chat(directory):
    from tests.compatibility.v0_2 import chat_program

    gates, processes = Gates(directory), Processes(directory)
    long, failed, refund = map(chat_program.KeptChat, ["long", "failed", "refund"])
    try:
        Workers(processes).start("--threads=4", modules=[chat_program.__name__])
        keyed = wait_for_run(long.ask("Where is it?", key="first"), "complete").workflow_id
        long.ask("Tell a story")
        wait_until(rows("StreamPart").filter(text__contains="Once upon").exists)
        long.stop()
        wait_for_run(failed.ask("Fail"), "errored")
        wait_for_run(refund.ask("Refund it"))
        long.ask("Pack it")
        gates.wait_for("pack")
        long.ask("Thanks")
    finally:
        processes.kill_all()
    rows("Worker").update(host="old-host")
    return {"made_at": timezone.now(), "keyed": keyed}


def main(name):
    maker = {"database": make_database, "chat": make_chat}[name]
    path = Path(__file__).with_name(f"{name}.jsonl")
    if path.exists():
        sys.exit(f"{path.name} is what users have stored. Migrate it; do not make it again.")
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_DATABASE": "sqlite",
            "TEST_DATABASE_NAME": f"{directory}/database.sqlite3",
            "TEST_BEFORE_UPGRADE": "1",
            DIRECTORY_VARIABLE: directory,
        }
        django.setup()
        call_command("migrate", verbosity=0)
        dump.write(apps, maker(Path(directory)), path)


if __name__ == "__main__":
    main(*sys.argv[1:])
elif "TEST_BEFORE_UPGRADE" in os.environ:  # In a worker.
    hold_operations_after_one_batch()
