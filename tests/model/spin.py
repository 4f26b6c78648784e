"""Runs Spin on the model. `python -m tests.model.spin WORKERS=3 FAULTS=2` checks any scenario."""

import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

MODEL = Path(__file__).parent
LOOP = "non-progress cycle"


@dataclass
class Search:
    output: str

    @property
    def violation(self):
        """The name of the property that failed, or Spin's words for another error."""
        found = re.search(r"^pan:1: (?:assertion violated )?(.*) \(at depth", self.output, re.M)
        return found and found[1]

    @property
    def has_passed(self):
        """Spin also reports no errors when it has hashed states, or run out of depth or memory."""
        is_cut_short = re.search("too small|not completed|out of memory|MEMLIM", self.output)
        is_full = "Full statespace search" in self.output
        return is_full and not is_cut_short and ", errors: 0\n" in self.output

    @property
    def states(self):
        return int(float(re.search(r"(\S+) states, stored", self.output)[1]))


def search(scenario, directory, *, edits=(), depth=100_000, flags=("-O1",)):
    """Check a copy of the model, in which each edit has replaced one piece of text."""
    assert shutil.which("spin"), "This needs `spin` on PATH: apt-get install spin"
    sources = {path.name: path.read_text() for path in MODEL.glob("*.pml")}
    for old, new in edits:
        assert sum(text.count(old) for text in sources.values()) == 1, old
        sources = {name: text.replace(old, new) for name, text in sources.items()}
    for name, text in sources.items():
        (directory / name).write_text(text)

    def run(*command):
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    settings = scenario.split()
    kind, options = ("-DNP", ["-l"]) if "PATIENT=1" in settings else ("-DSAFETY", [])
    run("spin", *(f"-D{setting}" for setting in settings), "-a", "queue.pml")
    # Nearly every step touches the tables, so partial order reduction would gain nothing.
    run("gcc", "-w", *flags, kind, "-DNOREDUCE", "-DNOFAIR", "-DMEMLIM=8000", "-o", "pan", "pan.c")
    return Search(run("./pan", "-n", "-w22", f"-m{depth}", *options))


if __name__ == "__main__":
    directory = Path(tempfile.mkdtemp(prefix="spin-"))
    result = search(" ".join(sys.argv[1:]), directory)
    print(result.output)
    if not result.has_passed:
        sys.exit(f"It has not passed. To see a violation's steps: cd {directory} && ./pan -r")
    shutil.rmtree(directory)
