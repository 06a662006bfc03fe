"""A program that loads rules through libnftables, four times faster than the `nft` command.

The library cannot live in the server: it aborts if its socket's number is over 1,023, and exits if
it cannot open one. Each line in is JSON, [a net namespace's path, rules], and each line out is a
complaint or null. It is run as a file, and so imports nothing of Sandlot's.
"""

import ctypes
import json
import os
import sys
import threading
from pathlib import Path

LIBRARY = "libnftables.so.1"
_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000


def _enter(namespace: str, kind: int = _CLONE_NEWNET) -> None:
    with Path(namespace).open("rb") as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), kind):
            raise OSError(os.strerror(ctypes.get_errno()))


def _load(library: ctypes.CDLL, rules: str) -> str | None:
    context = ctypes.c_void_p(library.nft_ctx_new(0))
    try:
        library.nft_ctx_buffer_error(context)
        if library.nft_run_cmd_from_buffer(context, rules.encode()) == 0:
            return None
        return str(library.nft_ctx_get_error_buffer(context).decode(errors="replace"))
    finally:
        # Closing its socket waits for the kernel, for longer than the loading took.
        threading.Thread(target=library.nft_ctx_free, args=(context,)).start()


def main() -> None:
    # The thread that started it may have had a sandbox's disk mounted.
    _enter(f"/proc/{os.getppid()}/ns/mnt", _CLONE_NEWNS)
    library = ctypes.CDLL(LIBRARY)
    library.nft_ctx_new.restype = ctypes.c_void_p
    library.nft_ctx_get_error_buffer.restype = ctypes.c_char_p
    home = f"/proc/{os.getppid()}/ns/net"
    for line in sys.stdin:
        namespace, rules = json.loads(line)
        _enter(namespace)
        complaint = _load(library, rules)
        _enter(home)  # or the sandbox's namespace would outlive it
        print(json.dumps(complaint), flush=True)


if __name__ == "__main__":
    main()
