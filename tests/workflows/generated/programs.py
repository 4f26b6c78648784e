"""Random workflows, as trees, and the code that runs one."""

import asyncio
import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from django_agents import Retry, WorkflowRejectedError

EVENT_TYPES = ["a", "b"]
DEPLOYS = 2
ROUNDS_OF_A_LOOP = 2


@dataclass(frozen=True)
class Node:
    kind: str
    option: object = None
    bodies: tuple = ()
    since: int = 0  # The deploy that adds it.
    name: str = ""

    def __repr__(self):
        parts = [self.option, *self.bodies, self.since and f"since {self.since}"]
        return f"{self.name}({', '.join(str(one) for one in parts if one)})"


LEAVES = [
    *(Node("do", option) for option in [None, "undo", "undo", "flaky", "declined", "broken"]),
    *(Node("event", type) for type in EVENT_TYPES * 2),
    *(Node("sleep", seconds) for seconds in [60, 150]),
    *(Node(kind, since=since + 1) for kind in ["do", "patch"] for since in range(DEPLOYS)),
    Node("approval"),
]


def random_program(random):
    numbers = itertools.count()

    def body(depth):
        return [node(depth) for _ in range(random.randint(1, 3))]

    def node(depth):
        if random.random() >= [0.6, 0.2, 0][depth]:
            leaf = random.choice(LEAVES)
            return replace(leaf, name=f"{leaf.kind} {next(numbers)}")
        kind = random.choice(["gather", "race", "race", "loop", "twice at once"])
        name = f"{kind} {next(numbers)}"
        count = random.randint(2, 3) if kind in ("gather", "race") else 1
        return Node(kind, bodies=tuple(body(depth + 1) for _ in range(count)), name=name)

    return body(0)


def walk(body):
    for node in body:
        yield node
        for inner in node.bodies:
            yield from walk(inner)


class Declined(Exception):
    pass


class Player:
    """Runs a program, and notes all that it does and sees. A path names one visit to a node."""

    def __init__(self, program, rounds, either):
        self.program, self.rounds, self.either = program, rounds, either
        self.is_mended = False
        self.forget()

    def forget(self):
        self.done, self.undone, self.tried = [], [], set()
        self.seen = defaultdict(set)  # By path, on all replays.
        self.ends = {}  # By round: the deploy that it ended under, and its result.

    def deploy(self, deploy):
        def generated(_, event, step):
            result = yield from self._body(step, self.program, (event.payload,), deploy)
            self.ends[event.payload] = deploy, result
            if event.payload < self.rounds:
                yield step.continue_as_new(event.payload + 1)

        return self.either(generated, version=deploy + 1)

    def _body(self, step, body, path, deploy):
        results = []
        for node in [one for one in body if one.since <= deploy]:
            here = (*path, node.name)
            play = getattr(self, "_" + node.kind.replace(" ", "_"))
            results.append((yield from play(step, node, here, deploy)))
            self.seen[here].add(repr(results[-1]) if not node.bodies else "")
        return results

    def _work(self, node, path):
        is_first, _ = path not in self.tried, self.tried.add(path)
        if (node.option, True) in [("flaky", is_first), ("broken", not self.is_mended)]:
            raise ConnectionError
        self.done.append(path)
        if node.option == "declined":
            raise Declined(repr(path))
        return repr(path)

    def _do(self, step, node, path, deploy):
        undo = self.undone.append if node.option == "undo" else None
        retry = Retry(2, delay=45) if node.option == "flaky" else Retry(1)
        options = {"undo": undo, "retry": retry, "raises": Declined}
        try:
            return (yield step.do(node.name, self._work, node, path, **options))
        except Declined as error:
            return error.args[0]

    def _patch(self, step, node, path, deploy):
        if step.patch(node.name):
            return (yield from self._do(step, node, path, deploy))
        return None

    def _event(self, step, node, path, deploy):
        return (yield step.wait_for_event(node.name, node.option)).payload

    def _sleep(self, step, node, path, deploy):
        return (yield step.sleep(node.name, node.option))

    def _approval(self, step, node, path, deploy):
        try:
            yield step.wait_for_approval(node.name, title=repr(path))
        except WorkflowRejectedError:
            return "rejected"
        return "approved"

    def _loop(self, step, node, path, deploy):
        results = []
        for index in range(ROUNDS_OF_A_LOOP):
            results.append((yield from self._body(step, node.bodies[0], (*path, index), deploy)))
        return results

    def _branches(self, bodies, path, deploy):
        def branch(body, index):
            return self.either.branch(lambda step: self._body(step, body, (*path, index), deploy))

        return {str(index): branch(body, index) for index, body in enumerate(bodies)}

    def _gather(self, step, node, path, deploy):
        results = yield step.gather(node.name, self._branches(node.bodies, path, deploy))
        return list(results.values())

    def _race(self, step, node, path, deploy):
        key, value = yield step.race(node.name, self._branches(node.bodies, path, deploy))
        self.seen[*path, "winner"].add(key)
        return {int(key): value}

    def _twice_at_once(self, step, node, path, deploy):
        """In async code, two tasks that use the same names."""
        twice = replace(node, bodies=node.bodies * 2)
        if not self.either.is_async:
            return (yield from self._gather(step, twice, path, deploy))
        branches = self._branches(twice.bodies, path, deploy).values()
        return (yield _in_a_task_group([partial(one, step) for one in branches]))


async def _in_a_task_group(functions):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(function()) for function in functions]
    return [task.result() for task in tasks]
