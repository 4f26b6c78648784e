import pytest
from django.utils import timezone
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from django_agents import Workflow
from django_agents.models import Alarm, Approval, Worker
from django_agents.queue.models import IS_CLAIMED
from tests.execution.conftest import TRACING
from tests.execution.subjects import ObservedOrder, ObservedShop, observed_task
from tests.queue.work import EngineAgent
from tests.support import wait_until


@pytest.fixture
def spans(settings, monkeypatch):
    """The global provider can be set only once, so this test's own stands in for it."""
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    settings.DJANGO_AGENTS = {"MIDDLEWARE": [TRACING]}
    return exporter.get_finished_spans


def request(name="request"):
    return trace.get_tracer("shop").start_as_current_span(name)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_one_trace_runs_from_the_request_through_a_wait_and_a_second_process(
    workers, exports, spans
):
    with request() as origin:
        run = ObservedShop("berlin").run_workflow(ObservedOrder, workflow_id="7")
        observed_task.enqueue()
    first = workers.run_once(**exports.options(TRACING))
    with request("the approver's request"):
        run.pending_approval.approve()
    second = workers.run_once(**exports.options(TRACING))

    exported, root = exports.read("spans"), origin.get_span_context()
    assert {span["context"]["trace_id"] for span in exported} == {f"0x{root.trace_id:032x}"}
    names = {span["context"]["span_id"]: span["name"] for span in exported}
    names[f"0x{root.span_id:016x}"] = "request"
    tree = {(names[span["parent_id"]], span["name"], span["pid"]) for span in exported}
    assert tree >= {
        ("request", "task tests.execution.subjects.observed_task", first.pid),
        ("request", "workflow ObservedOrder", first.pid),
        ("workflow ObservedOrder", "step ObservedOrder.first", first.pid),
        ("workflow ObservedOrder", "step ObservedOrder.items", first.pid),
        ("request", "workflow ObservedOrder", second.pid),
        ("workflow ObservedOrder", "step ObservedOrder.resumed", second.pid),
        ("workflow ObservedOrder", "step ObservedOrder.atomic", second.pid),
        ("workflow ObservedOrder", "workflow ObservedChild", second.pid),
        ("workflow ObservedChild", "step ObservedChild.child", second.pid),
        ("request", "hook ObservedShop.on_workflow_complete", second.pid),
    }
    (failed,) = [span for span in exported if span["status"]["status_code"] == "ERROR"]
    assert failed["events"][0]["attributes"]["exception.type"] == "OSError"
    assert failed["attributes"] == {
        "django_agents.kind": "step",
        "django_agents.agent": "ObservedShop/berlin",
        "django_agents.run": "7",
        "django_agents.step": "first",
        "django_agents.attempt": 1,
    }


class TracedErrand(Workflow):
    def run(self, event, step):
        step.sleep("nap", 60)
        return step.do("\ud800", baggage.get_baggage, "plan")


def test_a_run_that_starts_outside_any_span_has_one_trace_and_its_baggage(agents, spans):
    token = context.attach(baggage.set_baggage("plan", "gold"))
    run = TracedErrand.start()
    context.detach(token)
    agents.advance(60)
    assert run.wait() == "gold"
    assert [span.name for span in spans()] == [
        "start work",
        "workflow TracedErrand",
        r"step TracedErrand.\ud800",
        "workflow TracedErrand",
    ]
    assert len({span.context.trace_id for span in spans()}) == 1


def test_each_tick_has_a_trace_of_its_own_that_links_to_the_request(agents, spans):
    with request() as origin:
        ObservedShop().schedule_every(60, "tick")
    agents.advance(120)
    assert len({span.context.trace_id for span in spans()}) == 3
    links = [link.context.span_id for span in spans() for link in span.links]
    assert links == [origin.get_span_context().span_id] * 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_workers_own_queries_begin_no_traces_and_those_of_work_stay_in_theirs(
    workers, exports, spans
):
    def queries():
        return [span for span in exports.read("spans") if span["name"] == "query"]

    options = exports.options(TRACING)
    options["modules"] += ["tests.execution.instrumented", "tests.queue.work"]
    workers.start(**options)
    at_the_start = len(queries())

    with request() as origin:
        EngineAgent().queue("note")
        ObservedShop("berlin").run_workflow(ObservedOrder)
        observed_task.enqueue()
    wait_until(lambda: Approval.objects.exists() and not Alarm.objects.filter(IS_CLAIMED).exists())
    idle_from = timezone.now()
    wait_until(Worker.objects.filter(beat_at__gt=idle_from).exists)

    since = queries()[at_the_start:]
    assert [span["attributes"]["sql"] for span in since if span["parent_id"] is None] == []
    notes = [span for span in since if "testapp_note" in span["attributes"]["sql"]]
    trace_id = f"0x{origin.get_span_context().trace_id:032x}"
    assert {span["context"]["trace_id"] for span in notes} == {trace_id}
