"""A server on the loopback that speaks OpenAI's chat completions, from a script."""

import json
import re
import select
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from tests.support import stop_at_gate

# A script is a list of answers. Each is an HTTP status, a status and its headers, or a list of:
#   a dict     the one choice of a chunk
#   bytes      written as they are
#   a str      the name of a gate to stop at
#   HANG_UP    the connection ends in the middle of the body
#   KEEP_ALIVE nothing but comments, until the client hangs up
HANG_UP, KEEP_ALIVE = object(), object()
SECRET = "sk-do-not-show"
HEAD = {"id": "reply", "created": 1, "model": "scripted"}
USAGE = {"prompt_tokens": 1200, "completion_tokens": 34, "total_tokens": 1234}

_call_numbers = count(1)


def words(text):
    return [{"delta": {"content": word}} for word in re.findall(r"\s*\S+", text)]


def finish(reason="stop"):
    usage = b"data: %s\n\n" % json.dumps(HEAD | {"choices": [], "usage": USAGE}).encode()
    return [{"delta": {}, "finish_reason": reason}, usage, b"data: [DONE]\n\n"]


def says(text):
    return [{"delta": {"role": "assistant", "content": ""}}, *words(text), *finish()]


def calls(*requests, saying=""):
    """Each request is a name and its arguments. They come in pieces, and the calls interleaved."""
    pieces = []
    for index, (name, arguments) in enumerate(requests):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        head = {"id": f"call_{next(_call_numbers)}", "type": "function"}
        pieces.append((-1, {"index": index, **head, "function": {"name": name, "arguments": ""}}))
        for start in range(0, len(text), 7):
            pieces.append(
                (start, {"index": index, "function": {"arguments": text[start : start + 7]}})
            )
    pieces.sort(key=lambda piece: piece[0])
    deltas = [{"delta": {"tool_calls": [piece]}} for _, piece in pieces]
    return [*words(saying), *deltas, *finish("tool_calls")]


def refund(order, amount, reason="Chipped"):
    return "refund_order", {"order": order, "amount": amount, "reason": reason}


LIST_ORDERS = ("list_orders", {})


def as_event(item):
    if isinstance(item, bytes):
        return item
    chunk = {"object": "chat.completion.chunk", "choices": [{"index": 0, **item}]}
    return f"data: {json.dumps(HEAD | chunk)}\n\n".encode()


def as_completion(answer):
    """For a request that does not stream."""
    choices = [item for item in answer if isinstance(item, dict)]
    text, tool_calls = "", {}
    for delta in (choice["delta"] for choice in choices):
        text += delta.get("content", "")
        for piece in delta.get("tool_calls", []):
            first = piece | {"function": piece["function"] | {"arguments": ""}}
            call = tool_calls.setdefault(piece["index"], first)
            call["function"]["arguments"] += piece["function"]["arguments"]
    message = {"role": "assistant", "content": text, "tool_calls": [*tool_calls.values()]}
    choice = {"index": 0, "message": message, "finish_reason": choices[-1]["finish_reason"]}
    body = HEAD | {"object": "chat.completion", "choices": [choice], "usage": USAGE}
    return json.dumps(body).encode()


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.forget()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.environment = {
            "OPENAI_BASE_URL": self.url,
            "OPENAI_MODEL": "scripted",
            "OPENAI_API_KEY": SECRET,
        }

    def forget(self):
        self.script = []
        self.requests = []
        self.authorizations = []
        self.hang_ups = 0

    def will(self, *answers):
        self.script += answers

    def heard(self, role):
        """What the latest request says in this role."""
        messages = self.requests[-1]["messages"]
        return [message["content"] for message in messages if message["role"] == role]


@contextmanager
def serving():
    with ModelServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # Tests kill the client.
            self.handle_one_request()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.authorizations.append(self.headers["Authorization"])
        if self.path != "/v1/chat/completions" or not self.server.script:
            self.refuse(404)
        elif not is_well_formed(request["messages"]):
            self.refuse(400)
        elif isinstance(answer := self.server.script.pop(0), int):
            self.refuse(answer)
        elif isinstance(answer, tuple):
            self.refuse(*answer)
        elif request.get("stream"):
            self.stream(answer)
        else:
            self.reply(answer)

    def reply(self, answer):
        self.begin(200, "application/json")
        if KEEP_ALIVE in answer:
            self.keep_alive()
            return
        self.write(as_completion(answer))
        self.write(b"")

    def refuse(self, status, headers=None):
        body = json.dumps({"error": {"message": f"No, {SECRET}"}}).encode()
        self.begin(status, "application/json", headers)
        self.write(body)
        self.write(b"")

    def stream(self, answer):
        self.begin(200, "text/event-stream")
        for item in answer:
            if item is HANG_UP:
                return
            if item is KEEP_ALIVE:
                self.keep_alive()
                return
            if isinstance(item, str):
                stop_at_gate(item)
            else:
                self.write(as_event(item))
        self.write(b"")

    def keep_alive(self):
        with suppress(ConnectionError):
            while not select.select([self.connection], [], [], 0.1)[0]:
                self.write(b": keep-alive\n\n")
        self.server.hang_ups += 1

    def begin(self, status, content_type, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()

    def write(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *args):
        pass


def is_well_formed(messages):
    """As strict as real providers: arguments are a JSON object, and each result comes next."""
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return False
            unanswered.remove(message["tool_call_id"])
        elif unanswered or message.get("tool_calls") == []:
            return False
        for call in message.get("tool_calls", []):
            unanswered.append(call["id"])
            try:
                json.loads(call["function"]["arguments"]).keys()
            except (AttributeError, ValueError):
                return False
    return not unanswered
