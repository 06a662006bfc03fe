"""Fuzzes the guest agent in a sandbox: python -m tests.fuzz.agent FINDINGS [libFuzzer's flags]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from sandlot import CommandExitException, Sandlot
from sandlot.server.agent.binary import SOURCE
from sandlot.server.agent.processes import _select
from sandlot.server.agent.wire import Frame, blob, text, texts, u8, u32, u64
from tests import harness
from tests.unit.test_agent_wire import frame

_NOBODY = u32(65534) * 2
_WAIT, _HALVES = 0x20, 0x80
_WRAPPED = "bind", "getsockopt", "poll", "setgroups", "execvp"


def _said(how, kind, *fields):
    return u8(how) + frame(kind, b"".join(fields))


def _seeds():
    tag, folder, file = _select("t"), text("/tmp/f"), text("/tmp/f/a")
    for kind in range(3):
        start = _said(
            *(0, Frame.START, text("id"), text("t"), blob(b"note"), u64(0), _NOBODY, u32(0)),
            *(folder, texts(["cat"]), texts(["A=b"]), u8(kind), u32(80), u32(24), u64(0), u8(1)),
        )
        fed = _said(1, Frame.KEY, u64(7)) + _said(1, Frame.INPUT, u8(kind), tag)
        fed += _said(1 | _HALVES, Frame.DATA, b"line\n") + _said(1 | _WAIT, Frame.END)
        for rest in (
            _said(0, Frame.ACK, u64(2)) + _said(2, Frame.ATTACH, u64(-1), tag, u8(1)),
            _said(2, Frame.CONFIRM, u64(1), u8(1), tag) + _said(3, Frame.COMMANDS),
            _said(2, Frame.RESIZE, u32(9), u32(9), tag) + _said(3, Frame.CLOSE_STDIN, tag),
            _said(2 | _WAIT, Frame.SIGNAL, u32(9), tag) + _said(3, Frame.EXIT_OF, tag),
        ):
            yield start + fed + rest
    write = _said(0, Frame.WRITE, file, _NOBODY, blob(text("key") + blob(b"value") + text("")))
    write += _said(0, Frame.DATA, b"content") + _said(0, Frame.END)
    changes = _said(1, Frame.MAKE_DIR, text("/tmp/f/b/c"), _NOBODY) + write
    changes += _said(1, Frame.MOVE, file, text("/tmp/f/b/d/e"), _NOBODY)
    changes += _said(1, Frame.MOVE, text("/tmp/f/b"), text("/tmp/f/g"), _NOBODY)
    changes += _said(1, Frame.REMOVE, text("/tmp/f/g"))
    poll = _said(2, Frame.KEY, u64(8)) + _said(2, Frame.WATCH_POLL, text("w"), u32(1))
    yield _said(0, Frame.HELLO) + _said(1, Frame.ACCOUNTS, u64(0))
    yield write + write + _said(1, Frame.READ, file, u64(-3), u64(-1))
    yield write + _said(1, Frame.STAT, text("/tmp/f/link")) + _said(2, Frame.LIST, folder)
    yield _said(3, Frame.WATCH, text(""), folder, u8(1), u8(1)) + changes
    watch = _said(3, Frame.WATCH, text("w"), folder, u8(1), u8(1))
    yield watch + changes + poll + poll + _said(3, Frame.WATCH_REMOVE, text("w"))


def _compile(output):
    others = [each for each in SOURCE.glob("*.c") if each.name not in ("main.c", "command.c")]
    flags = "-std=gnu11 -D_GNU_SOURCE -O1 -g -fsanitize=fuzzer,address,undefined"
    flags += " -fno-sanitize-recover=all -Wl," + ",".join(f"--wrap={each}" for each in _WRAPPED)
    sources = Path(__file__).with_suffix(".c"), *others
    subprocess.run(["clang", *flags.split(), f"-I{SOURCE}", "-o", output, *sources], check=True)


def main(findings, *flags):
    with (
        tempfile.TemporaryDirectory() as folder,
        harness.running_server(Path(folder, f"data-{os.getpid()}"), pool_size=0) as server,
        Sandlot(**server.options).Sandbox.create(
            allow_internet_access=False, timeout=7 * 24 * 3600
        ) as sandbox,
    ):
        _compile(program := Path(folder, "fuzzer"))
        sandbox.files.write("/opt/fuzzer", program.read_bytes())
        for number, seed in enumerate(_seeds()):
            sandbox.files.write(f"/opt/seeds/{number}", seed)
        sandbox.commands.run("chmod 755 /opt/fuzzer; mkdir -m 777 /opt/findings", user="root")
        seeds = ",".join(each.path for each in sandbox.files.list("/opt/seeds"))
        command = ["/opt/fuzzer", f"-seed_inputs={seeds}", "-artifact_prefix=/opt/findings/"]
        try:
            sandbox.commands.run(
                [*command, *flags],
                user="nobody",
                cwd="/",
                envs={"IN_A_SANDBOX": "1", "ASAN_OPTIONS": "quarantine_size_mb=16"},
                timeout=0,
                on_stderr=sys.stderr.write,
            )
        except CommandExitException:
            for each in sandbox.files.list("/opt/findings"):
                content = sandbox.files.read(each.path, format="bytes")
                Path(findings, f"agent-{each.name}").write_bytes(content)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
