"""Gives every query a span, as OpenTelemetry's instrumentors of database drivers do."""

from django.db.backends.utils import CursorWrapper
from opentelemetry import trace

execute = CursorWrapper._execute


def in_a_span(cursor, sql, *arguments):
    with trace.get_tracer("driver").start_as_current_span("query", attributes={"sql": sql[:200]}):
        return execute(cursor, sql, *arguments)


CursorWrapper._execute = in_a_span
