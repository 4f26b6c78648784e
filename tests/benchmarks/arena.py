"""Runs the contenders: each in processes of its own, on databases of its own."""

import json
import sys
import uuid
from contextlib import ExitStack, contextmanager
from statistics import median

from tests.benchmarks import scratch
from tests.benchmarks.contenders.roster import CONTENDERS, OURS
from tests.benchmarks.harness import DEFAULT_SETTINGS
from tests.benchmarks.peers_venv import peers_python
from tests.benchmarks.stopwatch import time_to_finish, watch
from tests.benchmarks.tally import Tally
from tests.support.workers import child_environment


class Arena(ExitStack):
    """Drops its databases on the way out."""

    def __init__(self, bench):
        super().__init__()
        if bench.vendor not in scratch.KINDS:
            sys.exit(f"This benchmark runs on {' and '.join(scratch.KINDS)} only.")
        for name in bench.overrides:
            if name.rpartition(".")[0] not in CONTENDERS:
                sys.exit(f"--set {name}: begin with one of {', '.join(CONTENDERS)}, and a dot.")
        self.bench = bench
        self._originals = {}

    def settings(self, contender, workload):
        prefix = f"{contender.name}."
        return contender.settings.get(workload, {}) | {
            name.removeprefix(prefix): value
            for name, value in self.bench.overrides.items()
            if name.startswith(prefix)
        }

    @contextmanager
    def database(self, original=None):
        database = scratch.KINDS[self.bench.vendor](self.bench.directory, original)
        try:
            yield database
        finally:
            database.drop()

    @contextmanager
    def site(self, contender, action="install", **arguments):
        """A fresh copy of the contender's database as `action`, done only once, left it."""
        with self.database(self._original(contender, action, arguments)) as database:
            yield Site(self.bench, contender, database)

    def _original(self, contender, action, arguments):
        key = (contender.name, action, *arguments.items())
        if key not in self._originals:
            is_new = action == "install"
            installed = None if is_new else self._original(contender, "install", {})
            database = self._originals[key] = self.enter_context(self.database(installed))
            Site(self.bench, contender, database).call(action, **arguments)
            database.analyze()
        return self._originals[key]


class Site:
    """One contender on one database."""

    def __init__(self, bench, contender, database):
        self.contender = contender
        self.database = database
        self._bench = bench
        on_sqlite = bench.vendor == "sqlite" and contender.unfinished_on_sqlite
        self._unfinished = on_sqlite or contender.unfinished
        self.new_tally()

    def new_tally(self):
        self.tally = Tally.create(self._bench.directory)

    def start_worker(self, settings=None):
        return self.start("work", **(settings or {}))

    def start(self, action, **arguments):
        """Start a process, and return at once."""
        result = self._bench.directory / f"{uuid.uuid4().hex}.json"
        env = {"BENCH_DATABASE_URL": self.database.url, "BENCH_RESULT": str(result)}
        if self.contender is OURS:
            database = {"NAME": self.database.name, **self.database.django_overrides}
            env |= child_environment(settings=DEFAULT_SETTINGS, database=database)
        process = self._bench.processes.start(
            sys.executable if self.contender is OURS else peers_python(),
            *("-m", "tests.benchmarks.contenders", self.contender.module),
            *(action, json.dumps(arguments)),
            env=env | self.tally.environment,
        )
        process.result_path = result
        return process

    def call(self, action, *, beside=(), **arguments):
        """Run a process to its end and return its result. `beside` are workers that it needs."""
        return self.result_of(self.start(action, **arguments), beside)

    def result_of(self, client, beside=()):
        if beside:
            watch(lambda: client.returncode is not None, beside, self.tally.__len__)
        code = client.wait(None)
        client.kill()  # So that its process id is not signalled later, when it may be another's.
        assert code == 0, f"{self.contender.name} failed:\n{client.output[-3000:]}"
        return json.loads(client.result_path.read_text())

    def has_unfinished(self):
        return any(self.database.query(f"{sql} LIMIT 1") for sql in self._unfinished)

    def count_unfinished(self):
        return sum(len(self.database.query(sql)) for sql in self._unfinished)

    def finish(self, count, workers, also=None):
        """`also` is one more query for what is unfinished."""
        self._unfinished = [*self._unfinished, *filter(None, [also])]
        return time_to_finish(self.tally, count, workers, self.has_unfinished)


def alternate(repeats, trials):
    """Each trial's results. They take turns, and the order turns too, so noise falls on all."""
    names, results = list(trials), {name: [] for name in trials}
    for repeat in range(repeats):
        first = repeat % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(trials[name]())
    return results


def medians(repeats, trials):
    return {name: median(runs) for name, runs in alternate(repeats, trials).items()}
