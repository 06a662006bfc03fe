"""Sandboxes of either runtime, and ways to look at them."""

import os

import pytest

from sandlot import CommandExitException, Sandlot
from tests.operation.support import ok
from tests.pause import guest

BOTH = ("container", "microvm")
HOST_KERNEL = os.uname().release
# One small size for all, since each other size costs a VM's boot.
SETTINGS = {"vm_emulation": "true", "pool_size": 0, "default_cpus": 1, "default_memory_mb": 256}
# Its count lives only in its memory.
_COUNTER = "echo up; n=0; while read; do echo $((n += 1)); done"


def ask_for(server, template="base", **body):
    body = {"templateID": template, "timeout": 900} | body
    return server.api.post("/v2/sandboxes", json=body, timeout=170)


def create_on(server, template="base", **body):
    created = ok(ask_for(server, template, **body))
    return Sandlot(**server.options).Sandbox.connect(created["sandboxID"], timeout=900)


def run(sandbox, script, user=None):
    return sandbox.commands.run(
        script, user=user, timeout=150, shell=["bash", "-ec"]
    ).stdout.strip()


def failure(sandbox, script, **options):
    with pytest.raises(CommandExitException) as caught:
        sandbox.commands.run(script, **options)
    return caught.value


def runtime_of(sandbox):
    """As seen from inside."""
    return "container" if run(sandbox, "uname -r") == HOST_KERNEL else "microvm"


def start_counter(sandbox):
    return guest.start(sandbox, _COUNTER, stdin=True)


def count(sandbox, pid):
    handle = sandbox.commands.connect(pid)
    handle.send_stdin("\n")
    line = next(iter(handle))[0]
    handle.disconnect()
    return int(line)
