"""`make bench`: runs the benchmark modules beside this file, each on a database of its own."""

import argparse
import ast
import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
DEFAULTS = {"DATABASES": ["postgresql"], "ON_REQUEST": False}


def benchmarks():
    """The modules that have a `run`, each with its `DATABASES` and `ON_REQUEST`."""
    found = {}
    for path in sorted(HERE.glob("*.py")):
        body = ast.parse(path.read_text()).body
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in body):
            found[path.stem] = DEFAULTS | {
                name: ast.literal_eval(node.value)
                for node in body
                if isinstance(node, ast.Assign)
                and (name := ast.unparse(node.targets[0])) in DEFAULTS
            }
    return found


def names(text):
    return [name.strip().lower().replace("_", "-") for name in text.split(",") if name.strip()]


def setting(text):
    name, _, value = text.partition("=")
    return name.strip().lower(), json.loads(value)


def main():
    known = benchmarks()
    usual = [name for name in known if not known[name]["ON_REQUEST"]]
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
    parser.add_argument(
        "names", nargs="*", help=f"any of: {', '.join(known)} (default: {', '.join(usual)})"
    )
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--database", choices=["postgresql", "sqlite", "mysql"])
    parser.add_argument(
        "--only",
        type=names,
        action="extend",
        default=[],
        metavar="PART,PART",
        help="the parts of a benchmark to run; its docstring names them",
    )
    parser.add_argument(
        "--set",
        type=setting,
        action="append",
        default=[],
        metavar="CONTENDER.SETTING=NUMBER",
        help="change a contender's setting, as in ours.threads=16",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    handed_on = {
        "scale": options.scale,
        "repeats": options.repeats,
        "only": options.only,
        "overrides": dict(options.set),
    }
    missed = []
    for name in options.names or usual:
        for database in [options.database] if options.database else known[name]["DATABASES"]:
            print(f"\n== {name}, on {database}", flush=True)
            command = [
                sys.executable,
                "-m",
                "tests.benchmarks.harness",
                name,
                json.dumps(handed_on),
            ]
            if subprocess.call(command, env=os.environ | {"TEST_DATABASE": database}):
                missed.append(f"{name} on {database}")
    if missed:
        sys.exit(f"\nMissed a target or failed: {', '.join(missed)}")


main()
