"""libnftables, which loads rules four times faster than the `nft` command."""

import ctypes
import threading
from functools import cache

from sandlot._local import SetupError

_running = threading.Lock()  # the library has global state


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libnftables.so.1")
    except OSError as error:
        hint = "Run: sudo apt-get install libnftables1"
        raise SetupError("libnftables is not installed", hint) from error
    library.nft_ctx_new.restype = ctypes.c_void_p
    library.nft_ctx_get_error_buffer.restype = ctypes.c_char_p
    return library


def require() -> None:
    _library()


def load(rules: str) -> None:
    """All or nothing, into the net namespace of the calling thread."""
    library = _library()
    context = ctypes.c_void_p()
    try:
        with _running:
            context = ctypes.c_void_p(library.nft_ctx_new(0))
            library.nft_ctx_buffer_error(context)
            if library.nft_run_cmd_from_buffer(context, rules.encode()) != 0:
                complaint = library.nft_ctx_get_error_buffer(context).decode(errors="replace")
                raise OSError(f"nftables refused its rules: {' '.join(complaint.split())[:300]}")
    finally:
        if context:
            library.nft_ctx_free(context)
