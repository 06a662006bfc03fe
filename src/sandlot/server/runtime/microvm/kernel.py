"""The guests' kernel, made from a distribution's package at the first need."""

import asyncio
import logging
import lzma
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import zstandard

from sandlot._local import SetupError
from sandlot.server import programs
from sandlot.server.folder import DataFolder, publish
from sandlot.server.layers import workers
from sandlot.server.model import MIB
from sandlot.server.runtime.descriptors import opened

# What the init needs before it can read the others. ext4 asks for a checksum by name alone.
_FIRST = (
    *("crc32c_generic", "virtio_mmio", "virtio_blk", "virtio_net", "virtio_rng", "virtio_balloon"),
    *("erofs", "ext4", "overlay"),
)
# Of the drivers, those that need no hardware. Every filesystem and protocol is kept.
_DRIVERS = (
    *("block/**/*", "md/**/*", "virtio/*", "char/hw_random/*"),
    *("net/*", "net/ipvlan/*", "net/vxlan/*", "net/wireguard/*"),
)
_ENGINES = ("docker", "containerd", "containers")  # as in guest/agent/vm_sandbox.c
_RECIPE = "1"
_MOST_BYTES = 2048 * MIB

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Kernel:
    folder: Path

    @property
    def image(self) -> Path:
        return self.folder / "vmlinuz"

    @property
    def kit(self) -> Path:
        """A layer, beneath the template's, with the modules in /usr/lib/modules."""
        return self.folder / "kit.erofs"

    @property
    def first_modules(self) -> Path:
        """Named so that each sorts after those that it needs."""
        return self.folder / "modules"

    @property
    def source(self) -> Path:
        return self.folder / "source"


class Kernels:
    def __init__(
        self, folder: DataFolder, package: Path | None, fetch: Callable[[Path], Path]
    ) -> None:
        self._scratch = folder.scratch
        self._kernel = Kernel(folder.kernel)
        self._package = package
        self._fetch = fetch
        self._making = asyncio.Lock()
        self._checked = False

    async def get(self) -> Kernel:
        """Raises SetupError or OSError. Must not be cancelled."""
        async with self._making:
            if not (self._checked and self._kernel.source.exists()):
                await self._renew()
                self._checked = True
        return self._kernel

    async def _renew(self) -> None:
        kernel, package = self._kernel, self._package
        if package and not package.is_file():
            raise SetupError(f"the setting vm_kernel names {package}, which is not there")
        source = f"{_RECIPE} {package} {package and package.stat().st_mtime_ns}"
        if kernel.source.exists() and kernel.source.read_text() == source:
            return
        log.info("preparing the microVMs' kernel; this happens once")
        work = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            draft, kit = Kernel(work / "draft"), work / "kit"
            package = package or await asyncio.to_thread(self._fetch, work)
            await asyncio.to_thread(_lay_out, package, work / "package", kit, draft)
            with opened(kit) as folder:
                await workers.run(
                    *(workers.LAYERS, "pack_a_folder"),
                    inside=folder,
                    first_id=0,
                    omit=[],
                    stubs=[],
                    target=workers.Output(draft.kit),
                    max_bytes=_MOST_BYTES,
                )
            draft.source.write_text(source)
            if kernel.folder.exists():  # its VMs have links of their own to its kit
                kernel.folder.rename(work / "old")
            await asyncio.to_thread(publish, draft.folder, kernel.folder)
        finally:
            await asyncio.to_thread(shutil.rmtree, work)


def _lay_out(package: Path, unpacked: Path, kit: Path, draft: Kernel) -> None:
    programs.run("dpkg-deb", "--extract", package, unpacked)
    images, trees = [*unpacked.glob("boot/vmlinuz-*")], [*unpacked.glob("**/lib/modules/*/kernel")]
    if len(images) != 1 or len(trees) != 1:
        raise SetupError(f"{package.name} does not hold one kernel with its modules")
    draft.first_modules.mkdir(parents=True)
    images[0].rename(draft.image)

    (kit / "usr/lib/modules").mkdir(parents=True)
    modules = trees[0].parent.rename(kit / "usr/lib/modules" / trees[0].parent.name)
    _drop_hardware(modules / "kernel")
    (kit / "lib").symlink_to("usr/lib")  # for depmod
    programs.run("depmod", "--basedir", kit, modules.name)
    (kit / "lib").unlink()
    (kit / "lib").mkdir()  # for a template whose /lib is a folder
    (kit / "lib/modules").symlink_to("../usr/lib/modules")
    for name in _ENGINES:
        (kit / "var/lib" / name).mkdir(parents=True)

    for number, file in enumerate(_with_dependencies(modules)):
        target = draft.first_modules / f"{number:02}-{_name(file)}.ko"
        target.write_bytes(_decompressed(modules / file))


def _drop_hardware(tree: Path) -> None:
    kept = {file for pattern in _DRIVERS for file in (tree / "drivers").glob(pattern)}
    for file in [*(tree / "drivers").rglob("*.ko*"), *(tree / "sound").rglob("*.ko*")]:
        if file not in kept:
            file.unlink()
    for folder in sorted(tree.rglob("*"), reverse=True):
        if folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()


def _name(file: str) -> str:
    return Path(file).name.partition(".")[0].replace("-", "_")


def _with_dependencies(modules: Path) -> list[str]:
    """One that is not listed is built in, or else the guest will say what it lacks."""
    lines = (modules / "modules.dep").read_text().replace(":", "").splitlines()
    needs = {_name(words[0]): words[::-1] for words in map(str.split, lines)}
    return [*dict.fromkeys(file for name in _FIRST for file in needs.get(name, ()))]


def _decompressed(file: Path) -> bytes:
    data = file.read_bytes()
    if file.suffix == ".zst":
        return zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return lzma.decompress(data) if file.suffix == ".xz" else data
