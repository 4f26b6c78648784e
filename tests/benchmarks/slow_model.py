"""A model that takes its time, for hundreds at once. Usage: PORT SECONDS.

It calls two tools, and then answers. It prints each new peak of the requests that it holds.
"""

import asyncio
import json
import re
import sys

from tests.support import model_server

ANSWER = "Both of your orders are on their way, and should be with you in the next two days."


class SlowModel:
    def __init__(self, seconds):
        self.seconds = seconds
        self.held = self.peak = 0

    async def serve(self, reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
                await self.answer(json.loads(await reader.readexactly(length)), writer)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async def answer(self, request, writer):
        self.held += 1
        if self.held > self.peak:
            self.peak = self.held
            print(f"peak {self.peak}", flush=True)
        if request["messages"][-1]["role"] == "tool":
            answer = model_server.says(ANSWER)
        else:
            answer = model_server.calls(("look_up", {"order": 1}), ("look_up", {"order": 2}))
        if request.get("stream"):
            kind, pieces = "text/event-stream", [model_server.as_event(one) for one in answer]
        else:
            kind, pieces = "application/json", [model_server.as_completion(answer)]
        await asyncio.sleep(self.seconds - len(pieces) * 0.02)
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {sum(map(len, pieces))}"
        writer.write(f"{head}\r\n\r\n".encode())
        for piece in pieces:
            await asyncio.sleep(0.02)
            writer.write(piece)
        self.held -= 1


async def main(port, seconds):
    server = await asyncio.start_server(SlowModel(seconds).serve, "127.0.0.1", port, backlog=2048)
    print("listening", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2])))
