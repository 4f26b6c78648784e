"""The peers' virtualenv, made on first use and again when their requirements change."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from tests.support.processes import REPOSITORY

REQUIREMENTS = Path(__file__).with_name("contenders") / "requirements.txt"
VENV = REPOSITORY / ".venv-peers"


@cache
def peers_python():
    python, installed = VENV / "bin" / "python", VENV / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        print(f"  Installing the peers into {VENV.name}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", "--clear", VENV], check=True)
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*install, "--requirement", REQUIREMENTS], check=True)
        shutil.copy(REQUIREMENTS, installed)
    return python


def pinned_versions():
    lines = REQUIREMENTS.read_text().splitlines()
    return dict(line.split("==") for line in lines if "==" in line)
