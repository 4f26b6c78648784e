"""The figures of a chaos run, as the table in docs/guarantees.md."""

from collections import Counter
from typing import NamedTuple

NAMES = {"sqlite": "SQLite", "postgresql": "PostgreSQL", "mysql": "MariaDB"}


class Tally(NamedTuple):
    faults: dict[str, int]
    units: dict[str, int]
    consequences: dict[str, int]


class Result(NamedTuple):
    tally: Tally
    violations: list[str]
    seconds: float


def merged(results):
    """Those of several seeds as one."""
    parts = [Counter() for _ in Tally._fields]
    for result in results:
        for total, counts in zip(parts, result.tally, strict=True):
            total.update(counts)
    violations = [violation for result in results for violation in result.violations]
    return Result(Tally(*parts), violations, sum(result.seconds for result in results))


def table(results):
    """`results` has a `Result` for each database."""
    lines = [["", *(NAMES[database] for database in results), "All"]]
    lines.append(["---"] + ["---:"] * (len(results) + 1))

    def add(title, numbers):
        lines.append([title, *(f"{number:,}" for number in [*numbers, sum(numbers)])])

    tallies = [result.tally for result in results.values()]
    for title, part in [("Faults", "faults"), ("Units of work", "units"), (None, "consequences")]:
        counts = [getattr(tally, part) for tally in tallies]
        if title:
            add(f"**{title}**", [sum(count.values()) for count in counts])
        for name in max(counts, key=len):
            numbers = [count[name] for count in counts]
            if any(numbers) or not title:
                add(name, numbers)
    add("**Violations**", [len(result.violations) for result in results.values()])
    add("Seconds", [round(result.seconds) for result in results.values()])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
