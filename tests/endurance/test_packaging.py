"""What scripts/release builds works when installed away from its source."""

import json
import platform
import shutil
import struct
import subprocess
import tarfile
import zipfile

import pytest

from sandlot import __version__
from tests import harness
from tests.compat import installs

RELEASE = harness.REPO / "scripts/release"
ELF_MACHINES = {"x86_64": 62, "aarch64": 183}
NOTICES = ("LGPL-2.1", "NOTICE", "glibc-copyright")
HIDE_COMPILERS = """
for name in cc gcc clang as ld; do
    if path=$(command -v $name); then mount --bind /dev/null "$path"; fi
done
mount -t tmpfs none /usr/lib/gcc
exec "$@"
"""
WITHOUT_COMPILER = ("unshare", "--mount", "bash", "-ec", HIDE_COMPILERS, "bash")
WANTED_PACKAGES = "import sandlot.server.programs as p; print(*p.wanted_packages())"
INSTALL_AGENT = """
import pathlib, sys
from sandlot.server.agent import binary
folder = binary.DataFolder(pathlib.Path(sys.argv[1]))
with folder.lock():
    print(binary.install(folder, binary.Blobs(folder.agents), None))
"""


def committed(source):
    """Variables under which scripts/release builds that copy, with this checkout's tools."""
    git = ("git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@localhost")
    installs.run(*git, "init")
    installs.run(*git, "add", ".")
    installs.run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Import")
    return harness.clean_environment() | {"GIT_DIR": str(source / ".git")}


def check_prebuilt(wheel, machine):
    folder = zipfile.Path(wheel, "sandlot/_prebuilt/")
    assert {each.name for each in folder.iterdir()} == {f"agent-{machine}", *NOTICES}
    assert "glibc (= 2." in (folder / "NOTICE").read_text()
    agent = (folder / f"agent-{machine}").read_bytes()
    assert struct.unpack_from("<4s14xH", agent) == (b"\x7fELF", ELF_MACHINES[machine])
    table, size, count = struct.unpack_from("<32xQ14xHH", agent)
    segments = {struct.unpack_from("<I", agent, table + n * size)[0] for n in range(count)}
    assert 3 not in segments  # PT_INTERP


def check_npm_package(tarball, repository):
    with tarfile.open(tarball) as archive:
        names = set(archive.getnames())
        manifest = json.load(archive.extractfile("package/package.json"))
    assert {f"package/{n}" for n in ("LICENSE", "dist/esm/index.js", "dist/cjs/index.js")} <= names
    assert manifest["repository"]["url"] == f"git+{repository}.git"


# One test, since each of pytest's workers would build a shared fixture again.
@pytest.mark.timeout(600)
def test_a_release_runs_the_main_job_with_no_compiler_and_its_pure_wheel_compiles(seed, tmp_path):
    source, out = installs.copy_project(tmp_path / "source"), tmp_path / "the release"
    repository = "https://example.test/owner/sandlot"
    options = ("--tag", f"v{__version__}", "--repository", repository)
    installs.run(RELEASE, *options, out, env=committed(source))
    shutil.rmtree(source)

    (_sdist,), (tarball,), (pure,) = map(out.glob, ("*.tar.gz", "*.tgz", "*-py3-none-any.whl"))
    check_npm_package(tarball, repository)
    for machine in ELF_MACHINES:
        (wheel,) = out.glob(f"*-py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}.whl")
        check_prebuilt(wheel, machine)
    assert len(list(out.iterdir())) == 5
    shutil.unpack_archive(pure, tmp_path / "pure", "zip")
    assert not (tmp_path / "pure/sandlot/_prebuilt").exists()
    for name in ("index.html", "xterm/xterm.js", "xterm/LICENSE"):
        assert (tmp_path / "pure/sandlot/server/dashboard" / name).stat().st_size

    (wheel,) = out.glob(f"*_{platform.machine()}.whl")
    pins = f"--constraint={harness.REPO}/constraints.txt"
    python = installs.make_venv(tmp_path / "venv", pins, wheel)
    data_dir = tmp_path / "installed"
    harness.plant_seed(data_dir)
    shutil.rmtree(data_dir / "agents")
    (data_dir / "cache/agent").unlink()

    sandlot = (*WITHOUT_COMPILER, python.with_name("sandlot"))
    server = harness.Server(data_dir, command=sandlot, pool_size=0).start()
    try:
        output = installs.run(python, installs.EXAMPLE, env=server.env, cwd=tmp_path)
        assert installs.totals_in(output) == installs.TOTALS
        assert server.running() == []
        assert "ok   agent: prebuilt\n" in installs.run(
            *sandlot, "doctor", f"--data-dir={data_dir}"
        )
    finally:
        server.remove()

    # The pure wheel goes in front of the installed one. Its asking for gcc proves the hiding.
    as_pure = harness.clean_environment() | {"PYTHONPATH": str(tmp_path / "pure")}
    wanted = (*WITHOUT_COMPILER, python, "-c", WANTED_PACKAGES)
    assert not {"gcc", "libc6-dev"} & {*installs.run(*wanted).split()}
    assert "gcc" in installs.run(*wanted, env=as_pure).split()
    digest = installs.run(python, "-c", INSTALL_AGENT, data_dir, env=as_pure).strip()
    assert (data_dir / "cache/agent").read_text().endswith(digest)


def test_a_release_is_refused_when_the_tag_or_the_npm_package_has_another_version(tmp_path):
    source = installs.copy_project(tmp_path / "source")
    manifest = source / "sdk-js/package.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": "99.0.0"}))
    env = committed(source)
    for options, message in (
        (("--tag", "v99.0.0"), f"the tag is v99.0.0, but sandlot.__version__ is {__version__}"),
        ((), f"sdk-js/package.json has version 99.0.0, not {__version__}"),
    ):
        command = [RELEASE, *options, tmp_path / "out"]
        result = subprocess.run(command, env=env, capture_output=True, text=True)
        assert result.returncode == 1
        assert message in result.stderr
        assert not (tmp_path / "out").exists()
