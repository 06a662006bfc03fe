"""Copies of the project, and environments to install things into."""

import shutil
import subprocess
import sys

from tests import harness

EXAMPLE = harness.REPO / "examples/monthly_sales.py"
# What the example prints for examples/sales.csv.
TOTALS = [["2026-01", "510.75"], ["2026-02", "305.75"], ["2026-03", "495.00"]]


def totals_in(output):
    rows = (line.split() for line in output.splitlines())
    return [row for row in rows if len(row) == 2 and row[0][:4].isdigit()]


def run(*command, **options):
    """Returns what the command printed, and fails with all of its output if it does."""
    options.setdefault("env", harness.clean_environment())
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def make_venv(folder, *requirements):
    """Returns its Python."""
    python = folder / "bin/python"
    run(sys.executable, "-m", "venv", "--clear", "--without-pip", folder)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", *requirements)
    return python


def copy_project(folder):
    """What a clone would hold if the working tree were committed."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    names = run("git", "-c", "safe.directory=*", *listing, cwd=harness.REPO).split("\0")
    for name in names:
        if (harness.REPO / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(harness.REPO / name, folder / name)
    return folder
