"""What the web server and the worker of the `live` benchmark run.

Times are on the monotonic clock, which the processes of one machine share.
"""

import time

import django
from django.apps import apps
from django.db import transaction

if not apps.app_configs:  # Daphne imports this module first.
    django.setup()

from django_agents import Agent, routing

agents_application = routing.application(None)


class BenchTicker(Agent):
    def can_connect(self, user, scope):
        return True

    def report(self, payload, fiber):
        count, pause = payload
        for _ in range(count):
            time.sleep(pause)
            fiber.report_progress(time.monotonic())

    def tick(self, payload, fiber):
        names, count, per_second = payload
        began = time.monotonic()
        for number in range(count):
            due = began + number / per_second
            time.sleep(max(due - time.monotonic(), 0))
            with transaction.atomic():
                for name in names:
                    BenchTicker(name).broadcast({"type": "tick", "number": number, "due": due})


async def application(scope, receive, send):
    if scope["path"] != "/echo":
        await agents_application(scope, receive, send)
        return
    await receive()
    await send({"type": "websocket.accept"})
    while (event := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "text": event["text"]})
