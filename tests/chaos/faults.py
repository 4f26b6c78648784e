"""The faults. Each returns whether it hit something, and only those that did are counted."""

import random
import signal
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from django.db import Error, connection
from django.utils import timezone

from django_agents.core.conf import conf
from django_agents.fibers.store import FIBER_TYPE
from django_agents.models import Alarm, Fiber, Worker
from django_agents.queue.models import State
from tests.chaos import groups
from tests.chaos.bank.producer import Producer
from tests.chaos.bank.tables import Fault
from tests.chaos.bank.work import KILLED_BY_WORK
from tests.chaos.proxy import Cut, Loss, Trap

# Parts of the names of the tables whose writes a cut lies in wait for.
WORKERS_WRITE = ["entry", "step", "alarm", "alarm", "run", "fiber", "visit", "approval", "worker"]
PRODUCERS_WRITE = ["order", "act"]
# Parts of the messages that a loss lies in wait for. These may be reads too.
LOSABLE = [*(f"_{name}" for name in WORKERS_WRITE), "_runevent", "SAVEPOINT", "COMMIT"]
LOSSES = ("statement lost", "reply lost")
NOTICE_SECONDS = 30


class Scene(NamedTuple):
    victim: object  # A member of the crew, or None for a fault of the database.
    server: object
    random: random.Random
    pids: set[int]  # The processes that it may harm.
    findings: dict  # More columns for its `Fault`.


def _claimed(pids):
    claimed = Alarm.objects.filter(state=State.CLAIMED)
    if pids is None:
        return claimed
    return claimed.filter(worker_id__in=Worker.objects.filter(pid__in=pids).values("pk"))


def claims_of(pids=None):
    """The tokens of the claims that these processes, or any, hold."""
    try:
        return set(_claimed(pids).values_list("token", flat=True))
    except Error:
        connection.close()
        return set()


@contextmanager
def frozen(scene):
    scene.victim.signal(signal.SIGSTOP)
    try:
        scene.pids.update(groups.led_by(scene.victim.pid))
        yield scene.pids
    finally:
        scene.victim.signal(signal.SIGCONT)


@contextmanager
def write_lock(timeout):
    """Hold SQLite's write lock. Gives whether that worked."""
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=timeout)) as raw:
        try:
            raw.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            yield False
        else:
            yield True


def stops_everyone(scene):
    """Whether the victim is frozen with SQLite's lock, so that nobody can take its work over."""
    if scene.server is not None:
        return False
    with write_lock(timeout=0.3) as is_free:
        return not is_free


def outlast(is_still_held):
    """Wait until others have taken the work over. Claims that the victim has locked never go."""
    give_up_at = time.monotonic() + 2.5 * conf.worker_timeout.total_seconds()
    while (is_held := is_still_held()) and time.monotonic() < give_up_at:
        time.sleep(0.1)
    return not is_held


def kill_worker(scene):
    with frozen(scene) as pids:
        if not claims_of(pids):
            return False
        scene.victim.kill()
    return True


def stop_worker(scene):
    with frozen(scene) as pids:
        if not claims_of(pids):
            return False
        scene.victim.terminate()
    scene.victim.wait()
    return True


def freeze_worker(scene):
    with frozen(scene) as pids:
        if not (held := claims_of(pids)):
            return False
        if scene.random.random() < 0.9 and stops_everyone(scene):
            return False
        outlast(lambda: claims_of(pids) >= held)
        time.sleep(scene.random.uniform(0, 0.3))
    return True


def freeze_fiber(scene):
    """Leave a thread in the middle of a fiber that is no longer its own."""
    with frozen(scene) as pids:
        own = _claimed(pids).filter(type=FIBER_TYPE)
        fibers = Fiber.objects.filter(pk__in=own.values("subject_id"), status="running")
        with suppress(Error):
            unfinished = [
                f.pk for f in fibers if (f.snapshot or 0) + 2 <= f.payload.get("pages", 0)
            ]
            if not unfinished or stops_everyone(scene):
                return False
            return outlast(own.filter(subject_id=unfinished[0]).exists)
    connection.close()
    return False


def queue_killer(scene):
    """A callback that makes suspects of its neighbours. It records each of its kills itself."""
    producer = Producer(0, scene.random.random())
    try:
        with producer.at_the_till():
            producer.callbacks(count=3, kills=scene.random.choice([2, 3, 5]))
    except Error:
        connection.close()
        return False
    return True


def partition_worker(scene):
    with scene.victim.proxy.partition():
        if held := claims_of(scene.pids):
            outlast(lambda: claims_of(scene.pids) >= held)
    return bool(held)


def kill_producer(scene):
    with frozen(scene):
        if not scene.victim.is_ordering.value:
            return False
        scene.victim.kill()
    return True


def cut(point, scene):
    tables = PRODUCERS_WRITE if scene.victim.name.startswith("producer") else WORKERS_WRITE
    return scene.victim.proxy.cut(Trap(point, scene.random.choice(tables)), timeout=0.7)


def lose(scene, *, reaches_server):
    """The victim is spared other faults meanwhile, since its death would hide a hang."""
    loss = Loss(scene.random.choice(LOSABLE), reaches_server=reaches_server)
    if not scene.victim.proxy.cut(loss, timeout=0.7):
        return False
    scene.findings["was_noticed"] = loss.client_has_left.wait(NOTICE_SECONDS)
    return True


def restart_database(scene, *, crash):
    if not claims_of():
        return False
    scene.server.stop(crash)
    time.sleep(scene.random.choice([0, 0, conf.worker_timeout.total_seconds()]))
    scene.server.start()
    return True


def hold_write_lock(scene):
    with write_lock(timeout=1) as is_held:
        if not (is_held and claims_of()):
            return False
        time.sleep(scene.random.choice([0.2, 0.5, 1.2]) * conf.worker_timeout.total_seconds())
    return True


class Kind(NamedTuple):
    do: Callable[[Scene], bool]
    victims: str | None  # An attribute of the crew.
    on_servers: float  # Its share of the faults there.
    on_sqlite: float


KINDS = {
    "worker killed": Kind(kill_worker, "workers", 12, 35),
    KILLED_BY_WORK: Kind(queue_killer, None, 0.8, 1.5),
    "worker frozen": Kind(freeze_worker, "workers", 9, 20),
    "fiber frozen": Kind(freeze_fiber, "workers", 0, 0),  # Only when asked for by name.
    "worker stopped": Kind(stop_worker, "workers", 8, 25),
    "worker partitioned": Kind(partition_worker, "workers", 4, 0),
    "producer killed": Kind(kill_producer, "producers", 4, 12),
    "cut after a write": Kind(partial(cut, Cut.AFTER_STATEMENT), "members", 15, 0),
    "cut before COMMIT": Kind(partial(cut, Cut.BEFORE_COMMIT), "members", 16, 0),
    "cut after COMMIT": Kind(partial(cut, Cut.AFTER_COMMIT), "members", 20, 0),
    "cut, COMMIT arrives late": Kind(partial(cut, Cut.LATE_COMMIT), "members", 9, 0),
    "statement lost": Kind(partial(lose, reaches_server=False), "workers", 4, 0),
    "reply lost": Kind(partial(lose, reaches_server=True), "workers", 4, 0),
    "database restarted": Kind(partial(restart_database, crash=False), None, 1, 0),
    "database crashed": Kind(partial(restart_database, crash=True), None, 2, 0),
    "write lock held": Kind(hold_write_lock, None, 0, 8),
}


def deal(count, generator, *, on_sqlite, only=None):
    """`count` faults in a random order: one of each quick kind, and the rest by their shares."""
    shares = {
        name: kind.on_sqlite if on_sqlite else kind.on_servers for name, kind in KINDS.items()
    }
    names = [name for name, share in shares.items() if share]
    if only is not None:
        if only not in (choices := [*names, "fiber frozen"]):
            raise ValueError(f"On this database, --only takes one of: {'; '.join(choices)}.")
        return [only] * count
    deck = [name for name in names if name != KILLED_BY_WORK][:count]
    deck += generator.choices(names, [shares[name] for name in names], k=count - len(deck))
    generator.shuffle(deck)
    return deck


class Injector:
    def __init__(self, crew, server):
        self.crew = crew
        self.server = server
        self.faults = []
        self._database_in_hand = threading.Lock()

    def inflict(self, name, seed, is_over):
        """Try until it hits, and say if it did."""
        generator, kind = random.Random(seed), KINDS[name]
        while not is_over.is_set():
            victim = kind.victims and generator.choice(getattr(self.crew, kind.victims))
            in_hand = victim.in_hand if victim else self._database_in_hand
            if in_hand.acquire(blocking=False):
                try:
                    if self._try(name, victim, generator):
                        return True
                finally:
                    in_hand.release()
            time.sleep(0.1)
        return False

    def _try(self, name, victim, generator):
        members = [victim] if victim else self.crew.workers
        if victim and victim.has_ended:
            return False
        pids = {pid for member in members for pid in groups.led_by(member.pid)}
        if not KINDS[name].do(scene := Scene(victim, self.server, generator, pids, {})):
            return False
        if name != KILLED_BY_WORK:
            pids.update(pid for member in members for pid in groups.led_by(member.pid))
            self.faults.append(
                Fault(kind=name, pids=sorted(pids), at=timezone.now(), **scene.findings)
            )
        return True
