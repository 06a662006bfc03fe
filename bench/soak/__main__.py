"""Runs a soak and prints its result. scripts/soak runs this, and docs/soak.md has the method."""

import argparse
import os
import platform
import resource
import shutil
import signal
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path
from statistics import median

from bench.soak.gauges import Reading
from bench.soak.life import EXTRAS
from bench.soak.run import Soak
from tests import harness


def _table(heads, rows):
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    print(lines[0], "|---" * len(heads) + "|", *lines[1:], "", sep="\n")


def report(soak):
    ledger, counts = soak.ledger, soak.ledger.counts
    work = ("command", "write", *EXTRAS, "timeout", "transcript")
    rows = {
        "Lifecycles": f"{soak.done:,}, {soak.at_once} at a time, in {soak.seconds:,.0f} s",
        "Sandboxes": f"{len(ledger.sandboxes):,}; at most {soak.most_alive} on the host at once",
        "Work": ", ".join(f"{counts[each]:,} {each}" for each in work),
        "`kill -9`": f"{ledger.crashes}, and {counts['killed while starting']} during a restart",
        "A start": f"{median(soak.restarts):.1f} s, and at most {max(soak.restarts):.1f} s",
        "Writes read back": f"{counts['read back']:,}, {counts['after a crash']:,} after a kill",
        "Failures": str(len(ledger.failures)),
    }
    print(f"{os.cpu_count()} CPUs, Linux {platform.release()}, seed {soak.seed}\n")
    _table(("What", "Result"), rows.items())
    _table(Reading.HEADS, [[f"{round(x, 1):,}" for x in astuple(each)] for each in soak.readings])


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="scripts/soak")
    parser.add_argument("--lifecycles", type=int, default=10_000, metavar="N", help="10,000")
    parser.add_argument("--at-once", type=int, default=200, metavar="N", help="200")
    parser.add_argument("--kills", type=int, metavar="N", help="one for each 200 lifecycles")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="1")
    given = parser.parse_args(arguments)
    kills = -(-given.lifecycles // 200) if given.kills is None else given.kills
    if not (5 <= given.lifecycles <= 200_000 and 1 <= given.at_once <= 1000 and kills >= 0):
        parser.error("it takes 5 to 200,000 lifecycles, 1 to 1,000 at once, and 0 or more kills")

    harness.seed()
    work = Path(tempfile.mkdtemp(dir=harness.CACHE, prefix="soak-"))
    soak = Soak(work / work.name, given.lifecycles, given.at_once, kills, given.seed)
    print(f"The server's log is {soak.server.log}", file=sys.stderr, flush=True)
    soak.run()
    report(soak)
    if not soak.ledger.failures:
        shutil.rmtree(work)
    return int(bool(soak.ledger.failures))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` would have it ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Interrupted. The server and its sandboxes are removed.")
