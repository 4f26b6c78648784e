"""How many statements the common operations send, those that begin and end a transaction included.

When a change saves one, lower the number. The kit moves one piece of work at a time, so these are
the costs without a worker's batches.
"""

import django
import pytest
from django.db import connection

from django_agents import Agent, Workflow
from tests.support.statements import recording

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task

pytestmark = pytest.mark.psycopg3

COUNTS = {
    "queue": {"sqlite": 1, "postgresql": 1, "mysql": 1},
    "enqueue": {"sqlite": 5, "postgresql": 4, "mysql": 5},
    "callback": {"sqlite": 19, "postgresql": 18, "mysql": 21},
    "step": {"sqlite": 5, "postgresql": 1, "mysql": 5},
}
MARK = "SELECT 'mark'"


def mark():
    with connection.cursor() as cursor:
        cursor.execute(MARK)


@task
def counted_task():
    pass


class CountedAgent(Agent):
    def work(self):
        mark()


class CountedSteps(Workflow):
    def run(self, event, step):
        for number in range(4):
            step.do(f"step {number}", mark)


@pytest.fixture(autouse=True)
def kit(transactional_db, agents):
    """Outside a transaction, where commits are real and no savepoint stands in for them."""
    agents.declared_schedules = False


def assert_count(operation, statements):
    __tracebackhide__ = True
    # Whether PostgreSQL gets a NOTIFY depends on how long ago the process sent the last one.
    statements = [sql for sql in statements if not sql.startswith("NOTIFY ")]
    wanted = COUNTS[operation][connection.vendor]
    listing = "".join(f"\n{number:3}. {sql}" for number, sql in enumerate(statements, 1))
    assert len(statements) == wanted, f"{len(statements)} statements, not {wanted}:{listing}"


def between_the_last_two_marks(statements):
    *_, first, second = (index for index, sql in enumerate(statements) if sql == MARK)
    return statements[first + 1 : second]


def test_queueing_a_callback():
    agent = CountedAgent("one")
    agent.queue("work")  # The first may also read the clock or the version of the server.

    with recording() as statements:
        agent.queue("work")

    assert_count("queue", statements)


def test_enqueueing_a_task(settings):
    settings.TASKS = {"default": {"BACKEND": "django_agents.tasks.Backend"}}
    counted_task.enqueue()

    with recording() as statements:
        counted_task.enqueue()

    assert_count("enqueue", statements)


def test_a_callback_from_claim_to_commit(agents):
    for name in ("one", "two", "three", "four"):
        CountedAgent(name).queue("work")

    with recording() as statements:
        agents.drain()

    # From one body to the next lie one commit and one claim, and not the search that finds nothing.
    assert_count("callback", between_the_last_two_marks(statements))


def test_one_more_step_of_a_run(agents):
    CountedAgent("one").run_workflow(CountedSteps)

    with recording() as statements:
        agents.drain()

    assert_count("step", between_the_last_two_marks(statements))
