import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from typing import Any

from contracts.agents import TEAMS
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.management import BaseCommand, CommandError, call_command
from django.utils.crypto import salted_hmac

from shop.models import Order
from shop.samples import CUSTOMER, PRODUCTS, place_sample_order

HOST = "127.0.0.1"
USERNAME = "manager"
BUYER = "buyer"


class Command(BaseCommand):
    help = "Set up the shop, then run Daphne and a worker until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        if not settings.DEBUG:
            raise CommandError(
                "The demo makes a superuser and sample orders: it needs SHOP_DEBUG=1."
            )
        self.stopping = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))

        require_free(port)
        self.stdout.write("Setting up the shop...")
        password = set_up_shop()

        self.server = start(f"-m daphne -v 0 -b {HOST} -p {port} config.asgi:application")
        self.worker = start("manage.py runagents")
        try:
            while self.carry_on() and not is_listening(port):
                time.sleep(0.1)
            if not self.stopping:
                self.welcome(port, password)
            while self.carry_on():
                time.sleep(0.1)
        finally:
            for process in (self.server, self.worker):
                process.terminate()
            for process in (self.server, self.worker):
                process.wait()
        self.stdout.write("Stopped.")

    def carry_on(self) -> bool:
        """Replace a worker that was stopped from outside, as a service manager would."""
        server_exit, worker_exit = self.server.poll(), self.worker.poll()
        if self.stopping:
            return False
        if server_exit is not None:
            raise CommandError(f"Daphne exited with {server_exit}. Its output is above.")
        if worker_exit is not None:
            if worker_exit > 0:
                raise CommandError(f"The worker exited with {worker_exit}. Its output is above.")
            self.worker = start("manage.py runagents")
            self.stdout.write(f"The worker is gone. Started another: kill -9 {self.worker.pid}")
        return True

    def welcome(self, port: int, password: str) -> None:
        self.stdout.write(
            f"\n  Shop      http://{HOST}:{port}/"
            f"\n  Admin     http://{HOST}:{port}/admin/"
            f"\n  Username  {USERNAME}"
            f"\n  Password  {password}\n"
            # Another host name has other cookies, so one browser can be both people.
            f"\n  Assistant http://localhost:{port}/assistant/"
            f'\n            as "{CUSTOMER}", with the same password\n'
            f"\n  Contracts http://localhost:{port}/contracts/"
            f'\n            as "{BUYER}". Then "legal" and "finance" sign them off\n'
            f"\n  To crash the worker amid a refund or an import: kill -9 {self.worker.pid}"
            "\n  Ctrl-C stops everything.\n\n"
        )


def set_up_shop() -> str:
    """Make whatever is missing, and return the password."""
    call_command("migrate", verbosity=0)
    if not Order.objects.exists():
        for _ in PRODUCTS:
            place_sample_order()
    for name in ("Finance", "Managers"):
        Group.objects.get_or_create(name=name)

    # Derived from the generated secret key, so that a restart signs nobody out.
    password = salted_hmac("demo", USERNAME, algorithm="sha256").hexdigest()[:16]
    approvers = {team.lower(): team for team in TEAMS}
    for username in (USERNAME, CUSTOMER, BUYER, *approvers):
        is_staff = username == USERNAME
        user, _created = User.objects.get_or_create(
            username=username, defaults={"is_staff": is_staff, "is_superuser": is_staff}
        )
        if not user.check_password(password):
            user.set_password(password)
            user.save()
        if username in approvers:
            user.groups.add(Group.objects.get_or_create(name=approvers[username])[0])
    return password


def start(arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen([sys.executable, *arguments.split()], cwd=settings.BASE_DIR)


def require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise CommandError(
            f"Port {port} is taken or cannot be used. Choose another: make demo PORT=8123\n{error}"
        ) from None


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
