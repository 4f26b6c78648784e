"""A forked process must behave as one that is started afresh does."""

import json
import signal
import subprocess
import sys

import pytest

REPORT = """
import json, os, sys
print(json.dumps({
    "argv": sys.argv, "orig_argv": sys.orig_argv, "path": sys.path, "cwd": os.getcwd(),
    "env": dict(os.environ), "leads": os.getsid(0) == os.getpid(), "input": sys.stdin.read(),
    "app": [name for name in sys.modules if name.startswith("django_agents")],
}), file=sys.stderr)
"""
STAY = "import signal; print('ready'); signal.pause()"


@pytest.fixture
def start(processes, tmp_path):
    def start(source, *arguments, fork=True, env=None):
        (tmp_path / "program.py").write_text(source)
        command = [sys.executable, "-m", "program", *arguments]
        return processes.start(*command, env=env, cwd=tmp_path, fork=fork)

    return start


def test_a_fork_sees_what_a_new_interpreter_sees(start):
    def report(fork):
        process = start(REPORT, "--flag", env={"COLOUR": "red"}, fork=fork)
        assert process.wait() == 0
        return json.loads(process.output)

    assert report(fork=True) == report(fork=False)


@pytest.mark.parametrize(("env", "is_warm"), [({}, True), ({"PYTHONHASHSEED": "7"}, False)])
def test_django_is_already_imported_unless_python_needs_other_variables(start, env, is_warm):
    process = start("import sys; print('django' in sys.modules)", env=env)

    assert process.wait() == 0
    assert process.output == f"{is_warm}\n"


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("raise SystemExit(3)", 3, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import atexit; atexit.register(print, 'last words')", 0, "last words"),
    ],
)
def test_a_fork_ends_as_python_does(start, source, code, words):
    process = start(source)

    assert process.wait() == code
    assert words in process.output


@pytest.mark.parametrize(("how", "number"), [("kill", "SIGKILL"), ("terminate", "SIGTERM")])
def test_a_fork_dies_of_a_signal(start, how, number):
    process = start(STAY)
    process.wait_for_output("ready")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0)

    getattr(process, how)()

    assert process.wait() == -getattr(signal, number)
