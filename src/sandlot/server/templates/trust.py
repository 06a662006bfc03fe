"""A small layer above every template, which names the nameserver and the trusted authorities.

It is part of the sandbox's files like any other layer, so a guest can change them.
"""

import os
import shutil

from sandlot.server import programs
from sandlot.server.blobs import Blobs
from sandlot.server.folder import DataFolder
from sandlot.server.network import NAMESERVER

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# For programs that carry a list of their own.
VARIABLES = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), BUNDLE)

_OURS = "/etc/sandlot/authorities.pem"
_HOOK = "/etc/ca-certificates/update.d/sandlot"
_UUID = "5a4d1070-0000-4000-8000-000000000001"


def build(folder: DataFolder, blobs: Blobs, authorities: bytes) -> str:
    """The same authorities give the same digest."""
    files = {
        "/etc/resolv.conf": f"nameserver {NAMESERVER}\n".encode(),
        BUNDLE: authorities,
        _OURS: authorities,
        _HOOK: f"#!/bin/sh\n# The bundle has just been remade.\ncat {_OURS} >>{BUNDLE}\n".encode(),
    }
    root, image = folder.scratch / "trust", folder.scratch / "trust.erofs"
    try:
        for name, content in files.items():
            (path := root / name[1:]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        (root / _HOOK[1:]).chmod(0o755)
        for path in (root, *root.rglob("*")):
            os.utime(path, (0, 0))
        programs.run("mkfs.erofs", "--quiet", "-T0", f"-U{_UUID}", "--all-root", image, root)
    finally:
        shutil.rmtree(root, ignore_errors=True)
    return blobs.add(image)
