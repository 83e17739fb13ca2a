"""Set up a virtual environment if need be, then run one task in it.

python run.py demo [--live] [--model NAME]
python run.py test [pytest's arguments]
python run.py lint
python run.py bench arena [--group core|wider] [--family TEXT] [--seeds FIRST:END] [-v]
python run.py bench cpu|faults|soak|fuzz [its arguments]
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# For each task: its environment, what to install there, and the commands to run.
TASKS = {
    "demo": (".venv", ".", [["examples/demo.py"]]),
    "test": (".venv", ".[test]", [["-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"]]),
    "lint": (".venv", ".[test,lint]", [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]]),
    "bench": (".venv-bench", ".[bench]", [[]]),
}
ARENA = (".venv", ".[anthropic]", [["-m", "benchmarks.arena"]])  # the one benchmark that needs no peers
# Tasks add to .venv one after another. Without pins, an early one may install a release that a later one cannot use,
# and pip then backtracks for many minutes. .venv-bench is filled in one go, and its peers have bounds of their own.
PINS = {".venv": "constraints.txt"}


def run(*command):
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)


def set_up(folder, requirement):
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, symlinks=os.name != "nt")  # with no pip of its own, which Debian cannot give it
    pins = PINS.get(folder.name)
    sources = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", pins) if name)
    # One record for all tasks, since an install from other sources may replace what any of them needs.
    digest, record = hashlib.sha256(sources).hexdigest(), folder / "installed"
    installed = record.read_text().split() if record.exists() else []
    if digest not in installed:
        installed = [digest]
    if requirement not in installed:
        print(f"Installing into {folder.name} ...", file=sys.stderr)
        record.write_text("\n".join(installed))  # in case pip stops half way
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--disable-pip-version-check"]
        run(*pip, *(["-c", pins] if pins else []), "-e", requirement)
        record.write_text("\n".join([*installed, requirement]))
    return python


def main(task="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tryspan needs Python 3.11 or later")
    if task not in TASKS or (task == "bench" and not arguments):
        sys.exit(__doc__)
    folder, requirement, commands = TASKS[task]
    if task == "bench" and arguments[0] == "arena":
        (folder, requirement, commands), arguments = ARENA, arguments[1:]
    elif task == "bench":
        arguments = (f"benchmarks/{arguments[0]}.py", *arguments[1:])
    python = set_up(ROOT / folder, requirement)
    for command in commands:
        run(python, *command, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
