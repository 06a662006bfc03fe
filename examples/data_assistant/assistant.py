"""Turns a sales export into a monthly table and chart, in a sandbox with no internet.

    python examples/data_assistant/assistant.py start [FILE.csv]
    python examples/data_assistant/assistant.py continue SANDBOX_ID [CODE]

Between runs the sandbox is paused, and keeps the variables `sales` and `monthly`.
"""

import argparse
import base64
import sys
from pathlib import Path

from sandlot.code_interpreter import AuthenticationException, Execution, Sandbox, SandboxException

HERE = Path(__file__).parent

# In an agent, the model writes these cells.
SUMMARY = """
import report
monthly = report.by_month(sales)
print(monthly.to_string())
report.draw(monthly, currency)
"""
FOLLOW_UP = """
best = monthly.revenue.idxmax()
print(f"The best month was {best}. Its largest sales:")
print(sales[sales.month == best].nlargest(3, "amount").drop(columns="month").to_string(index=False))
"""


def run(sandbox: Sandbox, code: str) -> Execution:
    execution = sandbox.run_code(code, on_stdout=lambda output: print(output.line, end=""))
    if error := execution.error:
        sys.exit(error.value if error.name == "BadExport" else f"{error.name}: {error.value}")
    return execution


def start(args: argparse.Namespace) -> None:
    export = args.file.read_bytes()
    sandbox = Sandbox.create(allow_internet_access=False)
    try:
        sandbox.files.write("export.csv", export)
        for module in ("export.py", "report.py"):
            sandbox.files.write(module, (HERE / module).read_bytes())
        options = (args.encoding, args.date_format, args.decimal_comma)
        run(sandbox, f"import export; sales, currency = export.read('export.csv', *{options!r})")
        (figure,) = run(sandbox, SUMMARY).results
        args.chart.write_bytes(base64.b64decode(figure.png))
        sandbox.pause()
    except BaseException:
        sandbox.kill()
        raise
    print(f"\nThe chart is in {args.chart}, and the sandbox is paused.")
    print(f"To go on:  python {sys.argv[0]} continue {sandbox.sandbox_id}")
    print(f"To finish: sandlot sandbox kill {sandbox.sandbox_id}")


def resume(args: argparse.Namespace) -> None:
    sandbox = Sandbox.connect(args.sandbox_id)
    try:
        if answer := run(sandbox, args.code).text:
            print(answer)
    finally:
        sandbox.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description="Chart a sales export by month, in a sandbox.")
    commands = parser.add_subparsers(required=True)

    first = commands.add_parser("start", help="read a CSV that has date and amount columns")
    first.add_argument("file", nargs="?", type=Path, default=HERE / "export.csv")
    first.add_argument("--chart", type=Path, default=Path("monthly.png"), help="where to save it")
    first.add_argument("--encoding", default="utf-8-sig", help="such as cp1252 or utf-16")
    first.add_argument("--date-format", help="such as %%d/%%m/%%Y")
    first.add_argument("--decimal-comma", action="store_true", help="amounts are like 1.234,50")
    first.set_defaults(command=start)

    later = commands.add_parser("continue", help="run more code where `start` left off")
    later.add_argument("sandbox_id")
    later.add_argument("code", nargs="?", default=FOLLOW_UP)
    later.set_defaults(command=resume)

    args = parser.parse_args()
    try:
        args.command(args)
    except (OSError, SandboxException, AuthenticationException) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
