"""A loopback TCP proxy in front of a database, which cuts or silences a connection at will."""

import enum
import re
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.servers.base import HOST

COMMIT = re.compile(rb"COMMIT(?!TED)")
# Spelt out or by the name of its plan, and not the PREPARE of that.
WRITE = rb"((?<! AS )(INSERT INTO|UPDATE|DELETE( FROM)?) [`\"]|EXECUTE (insert|update)_)\w*"
BOUNDARY = re.compile(rb"BEGIN|ROLLBACK(?! TO)|autocommit")
LATE_BY_SECONDS = 0.5


class Cut(enum.Enum):
    AFTER_STATEMENT = "The server has run the write, and the client gets no answer."
    BEFORE_COMMIT = "The server never gets the COMMIT."
    AFTER_COMMIT = "The server has committed, and the client gets no answer."
    LATE_COMMIT = "The client is cut off first, and its COMMIT reaches the server later."


class Trap:
    """For the next connection that writes to a table with `table` in its name."""

    def __init__(self, cut, table):
        self.cut = cut
        self.write = re.compile(WRITE + table.encode())
        self.has_cut = threading.Event()


class Loss:
    """For the next message that matches. From then on, its connection carries nothing."""

    def __init__(self, pattern, *, reaches_server):
        self.pattern = re.compile(pattern.encode(), re.DOTALL)
        self.reaches_server = reaches_server
        self.has_cut = threading.Event()
        self.client_has_left = threading.Event()
        self.server_has_left = threading.Event()


class Proxy:
    def __init__(self, server_port, linger=600):
        """After a `Loss`, the server learns this many seconds late that its client has left."""
        self.server_port, self.linger = server_port, linger
        self.is_passable = threading.Event()
        self.is_passable.set()
        self.trap = None
        self.links = set()
        self.requests = 0
        self._lock = threading.Lock()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        _in_background(self._accept)

    def cut(self, trap, timeout):
        """Wait for the moment of a `Trap` or a `Loss`. Returns whether it came."""
        self.trap = trap
        if trap.has_cut.wait(timeout):
            return True
        return not self.take(trap) and trap.has_cut.wait(timeout + LATE_BY_SECONDS)

    def take(self, trap):
        """A trap springs once. Returns whether it is the caller's."""
        with self._lock:
            is_set, self.trap = self.trap is trap, None if self.trap is trap else self.trap
        return is_set

    @contextmanager
    def partition(self):
        """Hold all traffic back, and break nothing."""
        self.is_passable.clear()
        try:
            yield
        finally:
            self.is_passable.set()

    def drop_in_silence(self):
        """Lose all further traffic of the connections that are open. New ones work."""
        for link in list(self.links):
            link.is_dropped = True

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        for link in list(self.links):
            _hang_up(link.client, link.server)

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection((HOST, self.server_port)) as server,
        ):
            link = Link(self, client, server)
            self.links.add(link)
            try:
                link.carry()
            finally:
                self.links.remove(link)


class Link:
    def __init__(self, proxy, client, server):
        self.proxy, self.client, self.server = proxy, client, server
        self._touched = None  # The trap whose table the open transaction has written to.
        self._sprung = self._loss = None
        self.is_dropped = False

    def carry(self):
        for end in (self.client, self.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = _in_background(self._carry_answers)
        self._carry_requests()
        answers.join()

    def hang_up_on_the_client(self):
        _hang_up(self.client)

    def _carry_requests(self):
        with suppress(OSError):
            while data := self._receive(self.client):
                self.proxy.requests += 1
                trap = self.proxy.trap
                if isinstance(trap, Loss):
                    if trap.pattern.search(data) and self.proxy.take(trap):
                        self._loss, self.is_dropped = trap, True
                        trap.has_cut.set()
                        if not trap.reaches_server:
                            continue
                elif trap and self._springs(trap, data) and self.proxy.take(trap):
                    if trap.cut is Cut.BEFORE_COMMIT:
                        trap.has_cut.set()
                        break
                    self._sprung = trap
                    if trap.cut is Cut.LATE_COMMIT:
                        _hang_up(self.client)
                        time.sleep(LATE_BY_SECONDS)
                    self.server.sendall(data)
                    return
                self.server.sendall(data)
        if self._loss:
            self._loss.client_has_left.set()
            self._loss.server_has_left.wait(self.proxy.linger)
        _hang_up(self.client, self.server)

    def _carry_answers(self):
        with suppress(OSError):
            while data := self._receive(self.server):
                if self._sprung:
                    self._sprung.has_cut.set()
                    break
                self.client.sendall(data)
        if self._loss:
            self._loss.server_has_left.set()
        else:
            _hang_up(self.client, self.server)

    def _receive(self, end):
        data = end.recv(1 << 16)
        while data and self.is_dropped:
            data = end.recv(1 << 16)
        if not self.proxy.is_passable.is_set():
            self.proxy.is_passable.wait()
        return data

    def _springs(self, trap, data):
        if trap.write.search(data):
            self._touched = trap
        elif BOUNDARY.search(data):
            self._touched = None
        if self._touched is not trap:
            return False
        return trap.cut is Cut.AFTER_STATEMENT or bool(COMMIT.search(data))


def _hang_up(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
