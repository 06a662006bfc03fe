"""A small layer above every template, which names the nameserver and the trusted authorities.

It is part of the sandbox's files like any other layer, so a guest can change them.
"""

import asyncio
import re
import uuid
from collections.abc import Collection
from posixpath import basename, dirname

from sandlot.server.blobs import Blobs
from sandlot.server.folder import DataFolder
from sandlot.server.layers.editor import editing
from sandlot.server.layers.reader import Stack, resolve
from sandlot.server.model import Authorities
from sandlot.server.network import NAMESERVER
from sandlot.server.tasks import uncancelled

BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
# For programs that carry a list of their own.
VARIABLES = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"), BUNDLE)

_RESOLVER = "/etc/resolv.conf"
_OURS = "/etc/sandlot/authorities.pem"
_HOOK = "/etc/ca-certificates/update.d/sandlot"
_MOUNT_POINTS = ("/dev", "/proc", "/sys")  # or runc would make them on the sandbox's disk
NEVER_BUILT = (_RESOLVER, _OURS, _HOOK, *_MOUNT_POINTS)  # no step's changes to these are kept

_BUNDLES = (BUNDLE, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_MAX_BUNDLE = 1 << 20
# A step can leave the host's authorities in its layer. These marks keep them from passing for the
# template's own, which every server would trust.
_BEGIN, _END = b"# From Sandlot's host:\n", b"\n# End of those from Sandlot's host.\n"
_CERTIFICATE = re.compile(
    rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----"
)


def _certificates(bundle: bytes) -> dict[bytes, bytes]:
    return {b"".join(match[1].split()): match[0] for match in _CERTIFICATE.finditer(bundle)}


class Trust:
    def __init__(self, folder: DataFolder, blobs: Blobs, authorities: bytes) -> None:
        self.blobs = blobs
        self._folder = folder
        self._authorities = _BEGIN + authorities.rstrip() + _END
        self._known = _certificates(authorities).keys()
        self._making = asyncio.Lock()
        self.plain = self._make(Authorities())
        self._layers = {Authorities(): self.plain}

    def of(self, template: Stack) -> Authorities:
        """It blocks."""
        bundle = next(filter(None, (template.read(each, _MAX_BUNDLE) for each in _BUNDLES)), b"")
        own = b"".join(part.rpartition(_END)[2] for part in bundle.split(_BEGIN))
        found = _certificates(own).items()
        others = "".join(f"{text.decode()}\n" for body, text in found if body not in self._known)
        return Authorities(others, "/" + "/".join(resolve(dirname(BUNDLE), template.target)))

    async def layer(self, wanted: Authorities) -> str:
        if wanted not in self._layers:
            async with self._making:
                if wanted not in self._layers:
                    self._layers[wanted] = await uncancelled(asyncio.to_thread(self._make, wanted))
        return self._layers[wanted]

    def keep_only(self, digests: Collection[str]) -> None:
        if not self._making.locked():
            self.blobs.keep_only({*self._layers.values(), *digests})

    def _make(self, wanted: Authorities) -> str:
        """The same authorities give the same digest."""
        image = self._folder.scratch / f"trust-{uuid.uuid4()}"
        hook = f"#!/bin/sh\n# The bundle has just been remade.\ncat {_OURS} >>{BUNDLE}\n"
        try:
            with editing((), image) as editor:
                editor.now = 0
                editor.write(_RESOLVER, f"nameserver {NAMESERVER}\n".encode())
                bundle = f"{wanted.folder}/{basename(BUNDLE)}"
                editor.write(bundle, self._authorities + wanted.others.encode())
                editor.write(_OURS, self._authorities)
                editor.write(_HOOK, hook.encode(), 0o755)
                for path in _MOUNT_POINTS:
                    editor.make_folders(editor.resolve(path))
            return self.blobs.add(image)
        finally:
            image.unlink(missing_ok=True)
