"""Fetches Debian's kernel for microVMs, with the host's apt but none of its state."""

import os
import re
import subprocess
from pathlib import Path

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.templates import apt
from sandlot.server.templates.base import SUITE

# Not the cloud kernel, which has no 9P for volumes.
_LATEST = "linux-image-amd64"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_SECONDS = 1800
_HINT = (
    "It needs a Debian mirror (set SANDLOT_DEBIAN_MIRROR) and debian-archive-keyring, or else "
    "vm_kernel set to a kernel's .deb file."
)


def fetch(mirror: str | None, folder: Path) -> Path:
    """Blocks."""
    host = apt.host_sources()
    if not (programs.installed("apt-get") and (mirror or host.mirror)):
        raise SetupError("there is nowhere to get the guests' kernel from", _HINT)
    sources = [f"{mirror or host.mirror} {SUITE}"]
    if host.security and not mirror:
        sources.append(f"{host.security} {SUITE}-security")
    for name in ("state/lists/partial", "cache/archives/partial", "none"):
        (folder / name).mkdir(parents=True)
    (folder / "status").touch()
    lines = (f"deb [arch=amd64 signed-by={_KEYRING}] {each} main\n" for each in sources)
    (folder / "sources.list").write_text("".join(lines))
    options = {
        "Dir::Etc::sourcelist": folder / "sources.list",
        "Dir::Etc::sourceparts": folder / "none",
        "Dir::State": folder / "state",
        "Dir::State::status": folder / "status",
        "Dir::Cache": folder / "cache",
        "Acquire::Retries": 3,
        "Acquire::Languages": "none",
        "APT::Update::Error-Mode": "any",
        "APT::Sandbox::User": "root",  # its own user cannot enter the data folder
    }

    def run(program: str, *arguments: str) -> str:
        command = [program, "-qq", *(f"-o{name}={x}" for name, x in options.items()), *arguments]
        try:
            return subprocess.run(
                command,
                cwd=folder,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_SECONDS,
                check=True,
            ).stdout
        except subprocess.SubprocessError as error:
            # A mirror's address may hold a password.
            said = re.sub(r"://[^/\s]*@", "://", str(getattr(error, "stderr", "")))
            why = " ".join(said.split())[-300:]
            raise SetupError(f"apt could not fetch the guests' kernel: {why}", _HINT) from None

    run("apt-get", "update")
    run("apt-get", "download", *_carrying_it(run("apt-cache", "depends", _LATEST)))
    return next(folder.glob("*.deb"))


def _carrying_it(dependencies: str) -> list[str]:
    if names := re.findall(r"Depends: (linux-image-\S+)", dependencies):
        return names[:1]
    raise SetupError(f"the Debian mirror has no {_LATEST}", _HINT)
