"""Totals a CSV of sales by month, inside a sandbox.

    python examples/monthly_sales.py [FILE.csv]

The file needs a `date` column (YYYY-MM-DD) and an `amount` column.
"""

import argparse
import json
import sys
from pathlib import Path

from sandlot import AuthenticationException, CommandExitException, Sandbox, SandboxException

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

    try:
        sales = path.read_bytes()
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")

    try:
        totals = monthly_totals(sales)
    except CommandExitException as error:
        sys.exit(f"cannot read {path}: {error.stderr.strip()}")
    except (SandboxException, AuthenticationException) as error:
        sys.exit(str(error))
    for month, total in totals.items():
        print(f"{month} {total:>12}")


if __name__ == "__main__":
    main()
