"""Totals a CSV of sales by month, inside a sandbox, using the official `e2b` package.

    eval "$(sandlot env)"
    python examples/monthly_sales.py [FILE.csv]

The file needs a `date` column (YYYY-MM-DD) and an `amount` column.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import httpx
from e2b import AuthenticationException, CommandExitException, Sandbox, SandboxException

# This runs in the sandbox. In an agent, it is the code that the model wrote.
PROGRAM = """
import collections, csv, datetime, decimal, json, sys

totals = collections.defaultdict(decimal.Decimal)
with open("sales.csv", encoding="utf-8-sig", newline="") as file:
    rows = csv.DictReader(file, restval="", strict=True)
    try:
        if missing := [name for name in ("date", "amount") if name not in (rows.fieldnames or ())]:
            sys.exit(f"it has no {' or '.join(missing)} column")
        for row in rows:
            if None in row:
                raise ValueError("there are more fields than columns")
            month = datetime.date.fromisoformat(row["date"].strip()).strftime("%Y-%m")
            totals[month] += decimal.Decimal(row["amount"])
            if not totals[month].is_finite():
                raise decimal.InvalidOperation
    except UnicodeDecodeError:
        sys.exit("it is not UTF-8 text")
    except decimal.DecimalException:
        sys.exit(f"line {rows.line_num}: {row['amount']!r} is not an amount")
    except (ValueError, csv.Error) as error:
        sys.exit(f"line {rows.reader.line_num}: {error}")
print(json.dumps({month: f"{total:.2f}" for month, total in sorted(totals.items())}))
"""


def monthly_totals(sales: bytes) -> dict[str, str]:
    with Sandbox.create() as sandbox:  # removed when the block ends, however it ends
        print(f"Started sandbox {sandbox.sandbox_id}")
        sandbox.files.write("sales.csv", sales)
        sandbox.files.write("totals.py", PROGRAM)
        result = sandbox.commands.run("python3 totals.py")
    print(f"Removed sandbox {sandbox.sandbox_id}")
    totals: dict[str, str] = json.loads(result.stdout)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description="Total a CSV of sales by month, in a sandbox.")
    parser.add_argument("csv", nargs="?", type=Path, default=Path(__file__).with_name("sales.csv"))
    path = parser.parse_args().csv

    # Left to its defaults, the client would send the file to E2B's cloud.
    for name in ("E2B_API_URL", "E2B_SANDBOX_URL", "E2B_DOMAIN", "E2B_API_KEY"):
        if not os.environ.get(name):
            sys.exit(f'{name} is not set. First run: eval "$(sandlot env)"')
    try:
        sales = path.read_bytes()
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")

    try:
        totals = monthly_totals(sales)
    except CommandExitException as error:
        sys.exit(f"cannot read {path}: {error.stderr.strip()}")
    except (SandboxException, AuthenticationException, httpx.TransportError) as error:
        sys.exit(f"cannot use the server at {os.environ['E2B_API_URL']}: {error}")
    for month, total in totals.items():
        print(f"{month} {total:>12}")


if __name__ == "__main__":
    main()
