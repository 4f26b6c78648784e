"""A real worker, and a real SMTP server that hangs or refuses."""

import asyncio
import socket
import threading

import pytest
from aiosmtpd.controller import Controller

from django_agents.models import Alarm, Approval
from django_agents.workflows.approvals import emails
from tests.support import wait_until
from tests.support.waiting import PATIENCE
from tests.workflows.approvals import mailed
from tests.workflows.approvals.mailed import MailedPayout

SMTP = "django.core.mail.backends.smtp.EmailBackend"
MAIL = {"APPROVAL_EMAILS": True, "SITE_URL": "https://shop.example"}


class Server:
    def __init__(self):
        self.answers = threading.Event()
        self.refuses = False
        self.calls, self.delivered = 0, []

    async def handle_DATA(self, server, session, envelope):
        self.calls += 1
        await asyncio.to_thread(self.answers.wait, PATIENCE)
        if self.refuses:
            return "451 Try later"
        self.delivered += envelope.rcpt_tos
        return "250 OK"


@pytest.fixture
def smtp():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Server()
    controller = Controller(server, "127.0.0.1", port, server_hostname="localhost")
    controller.ready_timeout = PATIENCE
    controller.start()
    server.settings = mail_settings(port)
    yield server
    server.answers.set()
    controller.stop()


def mail_settings(port):
    if hasattr(emails.mail, "mailers"):
        return {
            "MAILERS": {
                "default": {"BACKEND": SMTP, "OPTIONS": {"host": "127.0.0.1", "port": port}}
            }
        }
    return {"EMAIL_BACKEND": SMTP, "EMAIL_HOST": "127.0.0.1", "EMAIL_PORT": port}


@pytest.fixture
def start(workers, smtp, hire):
    for number in range(10):
        hire(f"clerk{number}", group="Finance", is_staff=True)
    settings = {**smtp.settings, "DJANGO_AGENTS": MAIL}
    return lambda: workers.start("--threads=1", modules=[mailed.__name__], django_settings=settings)


def pay_another(hire):
    run = MailedPayout.start("Second")
    approval = wait_until(Approval.objects.filter(run=run).first)
    approval.approve(by=hire("manager", group="Finance"))
    assert run.wait(PATIENCE) == "paid"


@pytest.mark.slow
@pytest.mark.each_database
@pytest.mark.exhaustive
def test_a_server_that_hangs_delays_only_mail(start, smtp, hire):
    start()
    MailedPayout.start("First")
    wait_until(lambda: smtp.calls == emails.AT_ONCE)

    pay_another(hire)

    assert (smtp.calls, smtp.delivered) == (emails.AT_ONCE, [])
    smtp.answers.set()
    wait_until(lambda: not Alarm.objects.filter(type=emails.EMAIL_TYPE).exists())
    assert sorted(smtp.delivered) == [f"clerk{number}@example.com" for number in range(10)]


@pytest.mark.slow
def test_a_server_that_refuses_loses_no_mail(start, smtp, hire):
    smtp.refuses = True
    smtp.answers.set()
    start()
    MailedPayout.start("First")
    wait_until(lambda: Alarm.objects.filter(type=emails.EMAIL_TYPE, failures=1).count() == 10)

    pay_another(hire)

    smtp.refuses = False
    Alarm.objects.filter(failures=1).update(due_at=Approval.objects.earliest("pk").created_at)
    wait_until(lambda: len(smtp.delivered) == 10)


def test_a_silent_server_does_not_keep_its_thread(settings, monkeypatch):
    monkeypatch.setattr(emails, "SOCKET_TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name, value in mail_settings(silent.getsockname()[1]).items():
            setattr(settings, name, value)
        with pytest.raises(OSError, match="timed out"):
            emails._deliver(emails.EmailMessage(to=["clerk@example.com"]))
