"""DBOS. A callback is a workflow with no steps, which is the least that it can queue."""

import asyncio
import threading
from contextlib import contextmanager
from functools import cache

import sqlalchemy
from dbos import DBOS, DBOSClient

from tests.benchmarks.contenders import database_url, ordinary
from tests.benchmarks.tally import record

NAME = "bench"
CONFIG = {
    "name": NAME,
    "application_version": "1",
    "system_database_url": database_url(),
    "enable_otlp": False,
    "log_level": "WARNING",
}

recorded_step = DBOS.step(name="record")(record)


@DBOS.workflow()
def note(number):
    record(number)


@cache
def engine():
    return sqlalchemy.create_engine(database_url().replace("postgresql:", "postgresql+psycopg:"))


def execute(sql):
    with engine().connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(sql)


@DBOS.workflow()
def send(number):
    ordinary.send(number, execute)


@DBOS.workflow()
async def note_and_await(number):
    record(number)
    await asyncio.sleep(1)


@DBOS.workflow()
def take_steps(first, steps):
    for index in range(steps):
        recorded_step(first + index)


@DBOS.workflow()
def wait(number):
    recorded_step(number)
    if DBOS.recv("go", timeout_seconds=3600):
        recorded_step(number + 1)


@DBOS.step()
async def async_step(number):
    record(number)


@DBOS.workflow()
def talk(rounds):
    for number in range(rounds):
        if DBOS.recv("go", timeout_seconds=3600):
            recorded_step(number)


@DBOS.workflow()
async def async_talk(rounds):
    for number in range(rounds):
        if await DBOS.recv_async("go", timeout_seconds=3600):
            await async_step(number)


@cache
def connect():
    return DBOSClient(system_database_url=database_url(), application_name=NAME)


@contextmanager
def client():
    yield
    connect().destroy()


def install():
    DBOS(config=CONFIG)
    DBOS.launch()
    DBOS.destroy()


def work(pool_size=None, **queue_settings):
    with client():  # Before the launch, so that the first poll already has these settings.
        connect().register_queue(NAME, **queue_settings)
    DBOS(config=CONFIG | ({"sys_db_pool_size": pool_size} if pool_size else {}))
    DBOS.launch()
    threading.Event().wait()


def options(workflow):
    return {"queue_name": NAME, "workflow_name": workflow.__name__}


def enqueue(number):
    connect().enqueue(options(note), number)


def fill(count, workflow=note, is_keyed=False):
    with engine().begin() as connection:
        for number in range(count):
            key = {"deduplication_id": str(number)} if is_keyed else {}
            connect().enqueue_in_transaction(connection, options(workflow) | key, number)


def fill_keyed(count):
    fill(count, is_keyed=True)


def fill_ordinary(count):
    fill(count, send)


def fill_awaiting(count):
    fill(count, note_and_await)


def start_workflow(first, steps):
    connect().enqueue(options(take_steps), first, steps)


def start_waiter(number):
    return connect().enqueue(options(wait), number).get_workflow_id()


def start_talk(rounds, is_async):
    return connect().enqueue(options(async_talk if is_async else talk), rounds).get_workflow_id()


def send_event(waiter):
    connect().send(waiter, True, "go")
