"""A worker's side: it gives up all that it can, and then does one job on open files."""

import errno
import fcntl
import json
import os
import resource
import select
import sys
import traceback
from collections.abc import Callable
from typing import Any

from sandlot.server.errors import DiskFull, SandlotError, TooLarge

_UID = 0x6FFF_FFFF  # just below the guests', and nobody else's
_MEMORY = 4 << 30


def _confine(root: int, privileged: bool) -> None:
    os.fchdir(root)
    os.chroot(".")
    os.close(root)
    os.nice(5)
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    # When the server's end of stdin closes, SIGIO ends this process.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit(1)
    if not privileged:
        os.setgroups([])
        os.setgid(_UID)
        os.setuid(_UID)
        resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


def serve(*jobs: Callable[..., Any]) -> None:
    """Nothing can be imported once a job has begun."""
    order = json.loads(sys.stdin.buffer.readline())
    job = next(each for each in jobs if each.__name__ == order["job"])
    _confine(order["root"], order["privileged"])
    try:
        try:
            answer = {"result": job(**order["arguments"])}
        except MemoryError:
            raise TooLarge(f"it needs more than {_MEMORY >> 30} GiB of memory") from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull("the host's disk is full") from None
            raise
    except SandlotError as error:
        answer = {"error": type(error).__name__, "message": str(error)}
    except Exception:
        answer = {"failure": traceback.format_exc()}
    sys.stdout.write(json.dumps(answer))
    sys.stdout.flush()
    os._exit(0)  # freeing a large tree would take a while
