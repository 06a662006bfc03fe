# Generated from _async/net/__init__.py by scripts/generate. Do not edit.
"""HTTP/1.1 and HTTP/2 on plain sockets.

The protocols are httptools' and h2's. The sockets are ours, because a forked child must be able to
go on using the SDK, and Ctrl-C must interrupt a call: pyqwest allows neither, and httpcore has no
trailers for gRPC.
"""
