"""Starts further `runagents` processes."""

import os
import subprocess
import sys


def spawn_runagents(*arguments: str, stdin: int = subprocess.DEVNULL) -> "subprocess.Popen[bytes]":
    """A fresh interpreter with this one's settings and import path. A fork would share sockets."""
    path = os.pathsep.join(entry or os.getcwd() for entry in sys.path)
    command = [sys.executable, "-m", "django", "runagents", "--skip-checks", *arguments]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, stdin=stdin)
