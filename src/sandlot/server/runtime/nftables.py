"""Loads nftables rules, through one long-lived `nftables_loader`, which ends with this process."""

import atexit
import ctypes
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server.runtime import nftables_loader


def require() -> None:
    try:
        ctypes.CDLL(nftables_loader.LIBRARY)
    except OSError as error:
        hint = "Run: sudo apt-get install libnftables1"
        raise SetupError("libnftables is not installed", hint) from error


class _Loader:
    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def _exchange(self, request: bytes) -> bytes:
        self._process = self._process or subprocess.Popen(
            [sys.executable, "-I", "-S", nftables_loader.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        try:
            self._process.stdin.write(request)
            self._process.stdin.flush()
        except BrokenPipeError:
            return b""
        return self._process.stdout.readline()

    def ask(self, request: bytes) -> bytes:
        with self._turn:
            for _ in range(2):  # something may have killed it since the last time
                if reply := self._exchange(request):
                    return reply
                self.stop()
        raise OSError("the program that loads nftables rules keeps ending")

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()


_loader = _Loader()
atexit.register(_loader.stop)


def load(rules: str) -> None:
    """All or nothing, into the net namespace of the calling thread."""
    namespace = str(Path("/proc/thread-self").resolve() / "ns/net")
    complaint = json.loads(_loader.ask(json.dumps([namespace, rules]).encode() + b"\n"))
    if complaint is not None:
        raise OSError(f"nftables refused its rules: {' '.join(complaint.split())[:300]}")
