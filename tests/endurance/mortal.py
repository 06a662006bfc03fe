"""`sandlot`, but it kills itself after the step whose number a test has put in a file.

That is `fuse`, beside the data folder.
"""

import functools
import os
import signal
import sys
import threading
from pathlib import Path

from sandlot import cli
from sandlot.server.runtime import cgroups, home, runc
from sandlot.server.runtime.container import machine, runtime
from sandlot.server.store import Store
from sandlot.server.templates import snapshots

STEPS = {
    runc: "_spawn call",  # after the first, runc works on with no server
    runtime: "copy_live copy_sparse",
    snapshots: "publish",
    home.Home: "record for_next_run keep_draft begin_waking end_waking forget_memory",
    machine.Container: "flush enter_restored screen_uplink _kill _remove_cgroup",
    cgroups.Cgroup: "kill set_frozen",
}
(data_dir,) = (x.removeprefix("--data-dir=") for x in sys.argv if x.startswith("--data-dir="))
fuse, burning = Path(data_dir).with_name("fuse"), threading.Lock()


def step(name):
    with burning:
        if not fuse.exists():
            return
        if (left := int(fuse.read_text()) - 1) > 0:
            fuse.write_text(str(left))
            return
        fuse.unlink()
        print(f"dying after {name}", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)


def counted(function, name_of):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        result = function(*arguments, **options)
        if name := name_of(*arguments):
            step(name)
        return result

    return wrapper


def transition(_store, query, *_):
    return query.__module__.endswith(("states", "snapshots")) and query.__name__


for owner, names in STEPS.items():
    for name in names.split():
        setattr(owner, name, counted(getattr(owner, name), lambda *_, name=name: name))
Store._transact = counted(Store._transact, transition)
cli.main()
