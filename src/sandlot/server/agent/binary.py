"""The agent: the package's prebuilt one, or else one compiled from the package's source."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path

import sandlot
from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.blobs import Blobs
from sandlot.server.folder import DataFolder

_PACKAGE = Path(sandlot.__file__).parent
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "_guest", _PACKAGE.parents[1] / "guest"
GUEST = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT  # all that runs inside a sandbox
SOURCE = GUEST / "agent"
# Static, so that it runs in any image.
_RELEASE = ("-O2", "-static", "-s", "-fstack-protector-strong")


def compile_to(output: Path, flags: Sequence[str] = _RELEASE, cc: str = "cc") -> None:
    sources = sorted(SOURCE.glob("*.c"))
    hint = f"Run: sudo apt-get install {programs.PACKAGES['cc']}"
    programs.run(cc, "-std=gnu11", "-D_GNU_SOURCE", *flags, "-o", output, *sources, hint=hint)


def install(folder: DataFolder, agents: Blobs, ready_made: Path | None) -> str:
    """Returns the digest of the agent that new sandboxes get."""
    draft = folder.scratch / "agent"
    if ready_made:
        try:
            return agents.add(shutil.copyfile(ready_made, draft))
        except OSError as error:
            raise SetupError(f"cannot read agent_binary, {ready_made}: {error.strerror}") from error
    if programs.PREBUILT_AGENT.exists():
        return agents.add(shutil.copyfile(programs.PREBUILT_AGENT, draft))

    source = hashlib.sha256(" ".join(_RELEASE).encode())
    for file in sorted(SOURCE.iterdir()):
        source.update(file.read_bytes())
    memo = folder.cache / "agent"
    built_from, _, digest = (memo.read_text() if memo.exists() else "").partition(" ")
    if built_from != source.hexdigest() or not agents.path(digest).exists():
        compile_to(draft)
        digest = agents.add(draft)
        folder.write(memo, f"{source.hexdigest()} {digest}".encode())
    return digest
