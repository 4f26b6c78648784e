import asyncio
import contextlib
import contextvars
from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async

from django_agents import Retry, StepError, current
from django_agents.database.clock import clock
from django_agents.models import Approval, RunEvent
from django_agents.workflows import async_run, warm
from tests.testapp.models import Note
from tests.workflows.scripting import fail, heard, note, notes, reloaded, undo

anote = sync_to_async(note)


@pytest.fixture(autouse=True, params=[500, 0], ids=["warm", "cold"])
def cache(request, settings):
    settings.DJANGO_AGENTS = {**getattr(settings, "DJANGO_AGENTS", {}), "WARM_RUNS": request.param}


def test_every_kind_of_step_can_be_awaited(workflow, play, agents, desk):
    child = workflow(lambda self, event, step: event.payload * 2)

    async def double(number):
        return 2 * number

    @workflow
    async def everything(self, event, step):
        results = await asyncio.gather(
            step.do("plain", note, "plain"),
            step.do("async", double, 1),
            step.atomic("atomic", note, "atomic"),
            step.map("map", double, [1, 2]),
            step.map("plain map", str, [1]),
            step.sleep("rest", 10),
            step.wait_for_workflow("child", await step.start_workflow("start", child, 4)),
            step.merge_agent_state({"seen": True}),
            step.send_event("half way"),
        )
        self.report_progress({"percent": 1})
        taken, decision = await asyncio.gather(
            step.wait_for_event("go", "go"), step.wait_for_approval()
        )
        return results, taken.payload, decision.reason

    run = play(everything)
    agents.advance(10)
    run.deliver_event("go", "gone")
    run.pending_approval.approve(reason="fine")
    assert run.wait() == (
        ["plain", 2, "atomic", [2, 4], ["1"], None, 8, None, None],
        "gone",
        "fine",
    )
    assert (notes(), desk.state["seen"]) == (["plain", "atomic"], True)
    assert [heard().count(one) for one in ("event 'half way'", "progress {'percent': 1}")] == [1, 1]


def test_async_steps_run_at_once_and_the_first_to_finish_stays_the_first(workflow, play):
    @workflow
    async def ordering(self, event, step):
        order, quick_has_ended = [], asyncio.Event()

        async def slow():
            await quick_has_ended.wait()
            await Note.objects.acount()

        async def quick():
            quick_has_ended.set()

        async def track(function):
            await step.do(function.__name__, function)
            order.append(function.__name__)

        async with asyncio.TaskGroup() as group:
            group.create_task(track(slow))
            group.create_task(track(quick))
        await step.wait_for_event("go", "go")
        return order

    run = play(ordering)
    run.deliver_event("go")
    assert run.wait() == ["quick", "slow"]


def test_a_retry_and_a_wait_disturb_no_sibling(workflow, play, agents):
    def flaky():
        return note("tried") if current().attempt == 2 else fail()

    @workflow
    async def busy(self, event, step):
        async def ticking():
            for _ in range(3):
                await step.sleep("rest", 10)
                await step.do("tick", note, "tick")

        retry = Retry(2, delay=100, backoff="constant")
        ends = await asyncio.gather(
            step.do("flaky", flaky, retry=retry), ticking(), return_exceptions=True
        )
        return ends[0]

    run = play(busy)
    agents.advance(200)
    assert (run.wait(), notes()) == ("tried", ["tick"] * 3 + ["tried"])


def test_suspending_reaches_no_handler_and_takes_no_step_of_a_finally(workflow, play, agents):
    seen = []

    @workflow
    async def guarded(self, event, step):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(step.sleep("rest", 10))
                seen.append(await asyncio.gather(step.sleep("nap", 20), return_exceptions=True))
        except (Exception, asyncio.CancelledError) as error:
            seen.append(error)
        finally:
            await step.do("release", note, "released")

    run = play(guarded)
    agents.advance(10)
    warm.clear()
    assert (reloaded(run).status, seen, notes()) == ("waiting", [], [])
    agents.advance(10)
    assert (reloaded(run).status, seen, notes()) == ("complete", [[None]], ["released"])


def test_cancelling_a_task_withdraws_its_wait(workflow, play, agents):
    @workflow
    async def choosing(self, event, step):
        waits = [step.wait_for_event(t, t) for t in "ab"] + [step.wait_for_approval()]
        tasks = [asyncio.create_task(one) for one in waits]
        (first,), others = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in others:
            task.cancel()
        await step.sleep("rest", 10)
        return first.result().type, (await step.wait_for_event("next", ["a", "b"])).type

    run = play(choosing)
    run.deliver_event("b")
    run.deliver_event("a")
    agents.drain()
    assert Approval.objects.get().status == "cancelled"
    assert not RunEvent.objects.get(type="a").consumed
    agents.advance(10)
    assert run.wait() == ("b", "a")


def test_cancelling_stops_an_async_step_unless_it_has_an_undo(workflow, play):
    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            await anote("cancelled")
            was_cancelled.set()

    async def booking():
        await was_cancelled.wait()
        return "booking"

    was_cancelled = asyncio.Event()

    @workflow
    async def hasty(self, event, step):
        async with asyncio.TaskGroup() as group:
            group.create_task(step.do("endless", endless))
            group.create_task(step.do("book", booking, undo=undo))
            group.create_task(step.do("bad", sync_to_async(fail)))

    assert "out of stock" in play(hasty).error
    assert notes() == ["cancelled", "undo booking"]


def test_a_step_can_be_started_at_any_time_beside_a_wait(workflow, play):
    @workflow
    async def late(self, event, step):
        waiting = asyncio.create_task(step.wait_for_event("go", "go"))
        await asyncio.sleep(0.01)
        await Note.objects.acount()
        await asyncio.to_thread(int)
        await step.do("late", note, "late")
        return (await waiting).payload

    run = play(late)
    assert (run.waiting_for, notes()) == ('the event "go"', ["late"])
    run.deliver_event("go", 1)
    assert run.wait() == 1


@pytest.mark.parametrize("is_in_time", [True, False])
def test_asyncios_own_timeouts_are_durable(workflow, play, agents, is_in_time):
    @workflow
    async def impatient(self, event, step):
        outcome = "late"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3600):
                outcome = (await step.wait_for_approval()).reason
        await asyncio.sleep(86_400)
        return outcome

    run = play(impatient)
    agents.advance("59 minutes")
    if is_in_time:
        run.pending_approval.approve(reason="yes")
    agents.advance("1 minute")
    assert (reloaded(run).status, run.pending_approval) == ("waiting", None)
    agents.advance("1 day")
    assert run.wait() == ("yes" if is_in_time else "late")


def test_a_short_timeout_that_fired_fires_on_a_replay_too(workflow, play):
    @workflow
    async def glancing(self, event, step):
        task = asyncio.create_task(step.wait_for_event("go", "go"))
        done, _ = await asyncio.wait([task], timeout=0.01)
        await task
        await step.wait_for_event("end", "end")
        return len(done)

    run = play(glancing)
    for type in ("go", "end"):
        run.deliver_event(type)
    assert run.wait() == 0


def test_as_completed_gives_each_coroutine_its_own_records(workflow, play, agents):
    @workflow
    async def fanning(self, event, step):
        async def square(number):
            await step.sleep("rest", 30 - number)
            return number, await step.do("square", pow, number, 2)

        return [await one for one in asyncio.as_completed([square(n) for n in range(12)])]

    run = play(fanning)
    agents.advance(30)
    assert run.wait() == [(n, n * n) for n in reversed(range(12))]


def test_tasks_keep_their_own_records_when_a_deploy_changes_their_order(workflow, play, agents):
    def release(is_new):
        async def orders(self, event, step):
            async def order(name, seconds):
                await step.sleep("rest", seconds)
                if is_new:
                    await step.sleep("added", 10 - seconds)
                return await step.do("ship", note, name)

            shipped = await asyncio.gather(order("a", 2), order("b", 1), order("c", 9))
            await step.sleep("end", 100)
            return shipped

        return workflow(orders)

    run = play(release(False))
    agents.advance(2)
    release(True)
    agents.advance(200)
    assert (run.wait(), sorted(notes())) == (list("abc"), list("abc"))


def test_retry_takes_up_every_step_that_failed_and_no_other(workflow, play):
    is_mended = False

    def call(name):
        return note(name) if is_mended or name == "good" else fail()

    @workflow
    async def several(self, event, step):
        steps = [step.do(name, call, name) for name in ("bad", "good", "worse")]
        for end in await asyncio.gather(*steps, return_exceptions=True):
            if isinstance(end, StepError):
                raise end

    run = play(several)
    is_mended = True
    run.retry()
    run.wait()
    assert notes() == ["good", "bad", "worse"]


def test_a_step_sees_what_its_task_has_set_after_any_wait(workflow, play, agents, desk):
    tenant = contextvars.ContextVar("tenant")

    @workflow
    async def scoped(self, event, step):
        async def within(name):
            tenant.set(name)
            await step.sleep("rest", 10)
            await self.agent.amerge_state({name: True})
            return await step.do("read", tenant.get)

        return await asyncio.gather(within("acme"), within("bolt"))

    run = play(scoped)
    agents.advance(10)
    assert (run.wait(), sorted(desk.state)) == (["acme", "bolt"], ["acme", "bolt", "open"])


def test_a_run_that_ends_withdraws_what_it_left_waiting(workflow, play):
    @workflow
    async def leaving(self, event, step):
        self.task = asyncio.create_task(step.wait_for_approval())
        await step.wait_for_event("go", "go")

    run = play(leaving)
    run.deliver_event("go")
    run.wait()
    assert Approval.objects.get().status == "cancelled"


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_forgotten_await_lets_no_later_step_run(workflow, play):
    @workflow
    async def forgetful(self, event, step):
        step.wait_for_approval("review")
        await step.do("pay", note, "paid")

    assert 'ReplayError: The step "review" was called without `await`' in play(forgetful).error
    assert notes() == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("nesting", "inside another step"),
        ("connecting", "used the network"),
        ("stalling", "no step or timer can bring about"),
    ],
)
def test_a_mistake_is_named_even_if_it_is_caught(workflow, play, monkeypatch, mistake, message):
    monkeypatch.setattr(async_run, "STALL_SECONDS", 0)

    @workflow
    async def mistaken(self, event, step):
        async def outer():
            await step.sleep("inner", 1)

        mistakes = {
            "nesting": lambda: step.do("outer", outer),
            "connecting": lambda: asyncio.open_connection("localhost", 1),
            "stalling": asyncio.Event().wait,
        }
        with contextlib.suppress(Exception):
            await mistakes[mistake]()

    error = play(mistaken).error
    assert error.startswith("ReplayError")
    assert message in error


@pytest.mark.asyncio
async def test_an_async_test_can_play_an_async_run(workflow, agents):
    @workflow
    async def answering(self, event, step):
        async def look():
            return await Note.objects.acount(), id(asyncio.get_running_loop())

        return await asyncio.gather(step.do("a", look), step.sleep("rest", 10))

    run = await answering.astart()
    await agents.aadvance(10)
    assert await run.await_result() == [(0, id(asyncio.get_running_loop())), None]


async def with_timeout(awaitable):
    async with asyncio.timeout(3600):
        await awaitable


async def in_a_task_group(awaitable):
    async with asyncio.timeout(3600), asyncio.TaskGroup() as group:
        group.create_task(awaitable)


@pytest.mark.parametrize("control", ["retry", "restart", "fork"])
@pytest.mark.parametrize(
    "limited", [with_timeout, in_a_task_group, lambda one: asyncio.wait_for(one, 3600)]
)
def test_asyncios_timeout_starts_again_with_its_step(workflow, play, agents, limited, control):
    @workflow
    async def asking(self, event, step):
        with contextlib.suppress(TimeoutError):
            await limited(step.wait_for_approval("skipped", title="Skipped"))
        await asyncio.sleep(60)
        await limited(step.wait_for_approval("needed", title="Needed"))

    run = play(asking)
    agents.advance("3 hours", raise_errors=False)
    assert reloaded(run).error.startswith("TimeoutError")
    run = (run.retry() if control == "retry" else getattr(run, control)("needed")) or run
    agents.drain()
    assert run.pending_approval.title == "Needed"


def test_the_loops_clock_starts_with_the_round(workflow, play, agents):
    @workflow
    async def timed(self, event, step):
        if event.payload:
            await step.sleep("rest", "1 day")
            await step.continue_as_new()
        await step.sleep("nap", 60)
        return asyncio.get_running_loop().time()

    run = play(timed, True, start_after="1 day")
    agents.advance("3 days")
    assert reloaded(run).result == 60


def test_restart_keeps_the_steps_that_ran_beside_its_step(workflow, play):
    @workflow
    async def ordering(self, event, step):
        await asyncio.gather(step.do("mail", note, "mail"), step.do("charge", note, "charge"))
        await step.do("ship", note, "ship")

    run = play(ordering)
    run.restart("mail")
    run.wait()
    assert notes()[3:] == ["mail", "ship"]


def test_retry_forgets_only_what_was_said_by_tasks_that_knew_of_the_failure(workflow, play, agents):
    work = [fail]

    @workflow
    async def both(self, event, step):
        async def other():
            await step.sleep("rest", 60)
            await step.send_event("rested")

        task = asyncio.create_task(other())
        try:
            await step.do("work", work[0])
        finally:
            await asyncio.create_task(say(step))
            await task

    async def say(step):
        await step.send_event("tried")

    run = play(both)
    agents.advance(60, raise_errors=False)
    work[0] = int
    run.retry()
    run.wait()
    assert [heard().count(f"event '{one}'") for one in ("rested", "tried")] == [1, 2]


def test_a_step_that_raises_before_it_begins_keeps_its_place_in_the_order(workflow, play, agents):
    @workflow
    async def careless(self, event, step):
        async def hurried():
            with contextlib.suppress(ValueError):
                await step.sleep("rest", -5)
            return "hurried"

        tasks = [asyncio.create_task(one) for one in (hurried(), step.wait_for_event("a", "a"))]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait(tasks)
        await step.wait_for_event("b", "b")
        return [task.result() for task in done]

    run = play(careless)
    for type in "ab":
        run.deliver_event(type)
        agents.drain()
    assert reloaded(run).result == ["hurried"]


def test_an_approval_that_is_assigned_and_not_awaited_lets_no_step_pass(workflow, play):
    @workflow
    async def forgetful(self, event, step):
        decision = step.wait_for_approval("review")
        if decision:
            await step.do("pay", note, "paid")

    assert 'ReplayError: The step "review" was called without `await`' in play(forgetful).error
    assert notes() == []


def test_using_a_step_as_its_result_names_the_step(workflow, play):
    @workflow
    async def forgetful(self, event, step):
        order = step.do("order", dict)
        return order["id"]

    assert 'ReplayError: The step "order" was called without `await`' in play(forgetful).error


def test_returning_before_a_task_has_begun_its_step_is_logged(workflow, play, caplog):
    @workflow
    async def forgetful(self, event, step):
        asyncio.gather(step.do("mail", note, "mail"))

    assert (play(forgetful).status, notes()) == ("complete", [])
    assert 'returned before the step "mail" began' in caplog.text


def test_a_retry_that_came_due_before_a_timer_goes_first_on_a_late_worker(workflow, play, agents):
    work = [fail]

    @workflow
    async def limited(self, event, step):
        async with asyncio.timeout(3600):
            return await step.do("work", lambda: work[0](), retry=Retry(2, delay=10))

    run = play(limited)
    work[0] = int
    agents.travel_to(clock.now() + timedelta(days=1))
    assert run.wait() == 0
