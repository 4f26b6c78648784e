"""OpenTelemetry: a span for each execution, in the trace of the code that started the work."""

from collections.abc import Iterator
from contextlib import contextmanager

from django_agents.core.extras import importing
from django_agents.core.work import Middleware, Work

with importing("opentelemetry-api", extra="opentelemetry"):
    from opentelemetry import context, propagate, trace

__all__ = ["OpenTelemetryMiddleware"]


class OpenTelemetryMiddleware(Middleware):
    """It uses the global tracer provider and propagators, which the project sets up."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("django_agents")

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        if trace.get_current_span().get_span_context().is_valid:
            propagate.inject(headers)
        else:  # Without a root, each pass of a run would begin a trace of its own.
            with self._tracer.start_as_current_span("start work", kind=trace.SpanKind.PRODUCER):
                propagate.inject(headers)
        return headers

    @contextmanager
    def around(self, work: Work) -> Iterator[None]:
        parent = propagate.extract(work.headers, context.Context())
        origin = trace.get_current_span(parent).get_span_context()
        kind, links = trace.SpanKind.CONSUMER, []
        if work.kind in ("step", "undo"):
            kind = trace.SpanKind.INTERNAL
            enclosing = trace.get_current_span().get_span_context()
            if not origin.is_valid or enclosing.trace_id == origin.trace_id:
                parent = context.get_current()
        elif work.kind == "rpc":
            kind = trace.SpanKind.SERVER
        elif work.recurring and origin.is_valid:  # Or one request's trace would never end.
            parent, links = trace.set_span_in_context(trace.INVALID_SPAN, parent), [origin]
        token = context.attach(parent)  # For its baggage.
        try:
            with self._tracer.start_as_current_span(
                _exportable(f"{work.kind} {work.name}"),
                kind=kind,
                attributes=_attributes(work),
                links=[trace.Link(link) for link in links],
            ):
                yield
        finally:
            context.detach(token)


def _attributes(work: Work) -> dict[str, str | int]:
    facts = {
        "kind": work.kind,
        "id": work.id,
        "agent": work.agent_label and f"{work.agent_label}/{work.agent_name}",
        "run": work.workflow_id,
        "step": work.step,
    }
    counts = {"item": work.item, "attempt": work.attempt}
    return {
        **{f"django_agents.{name}": _exportable(text) for name, text in facts.items() if text},
        **{f"django_agents.{name}": count for name, count in counts.items() if count is not None},
    }


def _exportable(text: str) -> str:
    """A lone surrogate would make an exporter drop its whole batch."""
    return text.encode(errors="backslashreplace").decode()
