"""Two clients with one interface: over TCP to Daphne, and straight to the ASGI application."""

import asyncio
import json
import queue
import socket
import sys
import threading
from contextlib import suppress
from urllib.parse import quote, unquote

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from django_agents import routing
from django_agents.core.names import kebab
from tests.support.processes import free_port
from tests.support.waiting import PATIENCE
from tests.support.workers import child_environment

MODULES = ["tests.live.agents"]


class Closed(Exception):
    def __init__(self, code, reason=""):
        self.code = code
        self.reason = reason


def path_of(agent):
    if isinstance(agent, str):
        return agent
    return f"/agents/{kebab(agent._label)}/{quote(agent.name, safe='')}"


def cookie_of(client, user):
    """Log Django's test client in, and return its Cookie header."""
    client.force_login(user)
    return f"sessionid={client.cookies['sessionid'].value}"


def of_type(frames, *types):
    return [frame for frame in frames if isinstance(frame, dict) and frame.get("type") in types]


def text_of(frames):
    return "".join(frame["chunk"] for frame in of_type(frames, "stream"))


class Client:
    def send(self, frame):
        self.send_raw(json.dumps(frame))

    def until(self, type, **entries):
        """The frames up to and including the next one like this."""
        frames = [self.next()]
        while not (of_type(frames[-1:], type) and entries.items() <= frames[-1].items()):
            frames.append(self.next())
        return frames

    def so_far(self, agent):
        """All that was sent before now. A broadcast marks the place."""
        agent.broadcast({"type": "mark"})
        return self.until("mark")[:-1]

    def call(self, method, *args):
        self.send({"type": "rpc", "id": "call", "method": method, "args": args})
        while (answer := self.until("rpc", id="call")[-1]).get("done") is False:
            pass
        return answer

    def rest(self):
        """The remaining frames, and the way in which the server closed the socket."""
        frames = []
        try:
            while True:
                frames.append(self.next())
        except Closed as closed:
            return frames, closed


class AsgiClient(Client):
    """Stands in for the web server too."""

    def __init__(self, loop, path, query, headers, scheme, root_path, app):
        self._loop = loop
        self._to_app = asyncio.Queue()
        self._from_app = queue.Queue()
        scope = {
            "type": "websocket",
            "scheme": scheme,
            "path": unquote(path),
            "root_path": root_path,
            "query_string": query.encode(),
            "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        }
        self._put(type="websocket.connect")
        serving = (app or routing.application(None))(scope, self._to_app.get, self._take)
        self._serving = asyncio.run_coroutine_threadsafe(serving, loop)
        assert self._from_app.get(timeout=PATIENCE) == {"type": "websocket.accept"}

    async def _take(self, event):
        self._from_app.put(event)

    def _put(self, **event):
        self._loop.call_soon_threadsafe(self._to_app.put_nowait, event)

    def send_raw(self, data):
        self._put(type="websocket.receive", **{"text" if type(data) is str else "bytes": data})

    def next(self):
        event = self._from_app.get(timeout=PATIENCE)
        if event["type"] == "websocket.close":
            raise Closed(event["code"], event["reason"])
        return json.loads(event["text"])

    def leave(self):
        self._put(type="websocket.disconnect", code=1000)

    def close(self):
        self.leave()
        self._serving.result(PATIENCE)


class InProcess:
    def __init__(self):
        self._clients = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def open(self, agent, query="", *, scheme="ws", root_path="", app=None, **headers):
        client = AsgiClient(self._loop, path_of(agent), query, headers, scheme, root_path, app)
        self._clients.append(client)
        return client

    def greeted(self, agent, query="", **headers):
        """A client that has read its greeting."""
        client = self.open(agent, query, **headers)
        client.greeting = client.so_far(agent)
        return client

    def stop(self):
        try:
            for client in self._clients:
                client.close()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
            for thread in threading.enumerate():
                if thread.name in ("agents-reader", "agents-guard"):
                    thread.join(PATIENCE)


class TcpClient(Client):
    def __init__(self, port, path, headers):
        # With small buffers, a client that stops reading soon makes the server notice.
        raw = socket.socket()
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        raw.connect(("127.0.0.1", port))
        options = {"compression": None, "max_queue": 4, "ping_interval": None, "close_timeout": 0.1}
        self._context = connect(
            f"ws://127.0.0.1:{port}{path}",
            sock=raw,
            additional_headers=headers,
            open_timeout=PATIENCE,
            **options,
        )
        self._socket = self._context.__enter__()

    def send_raw(self, data):
        with suppress(ConnectionClosed):  # `next` tells how it was closed.
            self._socket.send(data)

    def next(self):
        try:
            return json.loads(self._socket.recv(PATIENCE))
        except ConnectionClosed as closed:
            raise Closed(closed.rcvd.code if closed.rcvd else 1006) from None

    def close(self):
        self._context.__exit__(None, None, None)


class Daphne:
    """A real web server. `options` are those of `child_environment`."""

    def __init__(self, processes, application="tests.live.asgi:application", **options):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self._processes = processes
        self._application = application
        self._clients = []
        pages = {"ROOT_URLCONF": "tests.live.urls", **options.pop("django_settings", {})}
        self._options = {"modules": MODULES, "django_settings": pages, **options}

    def start(self):
        self.process = self._processes.start(
            *(sys.executable, "-m", "daphne", "--port", self.port, "--access-log", "/dev/null"),
            self._application,
            env=child_environment(**self._options),
            fork=True,
        )
        self.process.wait_for_output("Listening on TCP")
        return self

    def open(self, agent, query="", **headers):
        self._clients.append(TcpClient(self.port, f"{path_of(agent)}?{query}", headers))
        return self._clients[-1]

    def close_clients(self):
        for client in self._clients:
            client.close()
