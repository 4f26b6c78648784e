"""`make bench`: runs the benchmark modules beside this file, each on a database of its own."""

import argparse
import ast
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def benchmarks():
    """The modules that have a `run`, with the databases that each names in `DATABASES`."""
    found = {}
    for path in sorted(HERE.glob("*.py")):
        body = ast.parse(path.read_text()).body
        if any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in body):
            named = [
                ast.literal_eval(node.value)
                for node in body
                if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "DATABASES"
            ]
            found[path.stem] = named[0] if named else ["postgresql"]
    return found


def main():
    known = benchmarks()
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks")
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(known)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--database", choices=["postgresql", "sqlite", "mysql"])
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    missed = []
    for name in options.names or known:
        for database in [options.database] if options.database else known[name]:
            print(f"\n== {name}, on {database}", flush=True)
            command = [sys.executable, "-m", "tests.benchmarks.harness", name]
            command += [str(options.scale), str(options.repeats)]
            if subprocess.call(command, env=os.environ | {"TEST_DATABASE": database}):
                missed.append(f"{name} on {database}")
    if missed:
        sys.exit(f"\nMissed a target or failed: {', '.join(missed)}")


main()
