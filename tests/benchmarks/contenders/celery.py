"""Celery in a Django project, on Redis. By default a crash loses the running task."""

import os
from contextlib import nullcontext

import redis
from celery import Celery
from django.conf import settings

from tests.benchmarks.contenders import database_url, django_database, ordinary

BROKER = os.environ.get("TEST_REDIS_URL", "redis://127.0.0.1:6379")
PREFIX = database_url().rpartition("/")[2]

os.environ["DJANGO_SETTINGS_MODULE"] = __name__  # Celery then looks after Django's connections.
settings.configure(DATABASES={"default": django_database()})
app = Celery(broker=BROKER, broker_transport_options={"global_keyprefix": PREFIX})


@app.task(name="send")
def send(number):
    ordinary.send(number, ordinary.through_django)


client = nullcontext


def install():
    pass


def work(**flags):
    app.worker_main(["worker", *(f"--{name}={value}" for name, value in flags.items())])


def fill_ordinary(count):
    for number in range(count):
        send.delay(number)


def clean_up():
    server = redis.from_url(BROKER)
    for key in server.scan_iter(f"{PREFIX}*"):
        server.delete(key)
