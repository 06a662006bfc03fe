"""A guest's change between any two system calls of an operation is not taken for a host's fault."""

import itertools
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from sandlot.server.errors import SandlotError
from sandlot.server.runtime import linux, volumes
from sandlot.server.volumes import content, entries, removal, writing
from sandlot.server.volumes.writing import Metadata
from tests.volumes.support import repeating


def upload(root, path):
    with ExitStack() as held:
        draft = writing.Draft(root, held, path, Metadata(), force=True)
        draft.write(b"ours")
        draft.publish()


OPERATIONS = {
    "replace": lambda root: upload(root, "/top/it/file"),
    "upload": lambda root: upload(root, "/top/it/more/new"),
    "make_folder": lambda root: writing.make_folder(root, "/top/it/more/new", Metadata(), True),
    "update": lambda root: writing.update(root, "/top/it/file", Metadata(0, 0, 0o600)),
    "list": lambda root: entries.beneath(root, "/top", 3),
    "remove": lambda root: list(removal.remove(root, "/top/it")),
}


def remove(path):
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


REPLACEMENTS = [lambda _: None, Path.mkdir, Path.touch, os.mkfifo, lambda it: it.symlink_to("/top")]


@contextmanager
def before_call(number, change):
    """Gives a list, which is empty afterwards if there were not that many calls."""
    calls, made = itertools.count(), []

    def watch(frame, event, function):
        is_os = event == "c_call" and function.__module__ == "posix" and function is not os.fspath
        is_raw = event == "call" and frame.f_code is linux.openat2.__code__
        if (is_os or is_raw) and next(calls) == number:
            made.append(change())

    sys.setprofile(watch)
    try:
        yield made
    finally:
        sys.setprofile(None)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    volumes.make(image := tmp_path_factory.mktemp("interleaved") / "volume.ext4", 16)
    with volumes.mount(image) as root:
        yield root


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_name_replaced_at_any_moment_gives_success_or_a_refusal(root, operation):
    top, failures, changes = Path(f"/proc/self/fd/{root}/top"), set(), 0
    for name, replacement in itertools.product(("it", "it/file", "it/more"), REPLACEMENTS):

        def change(path=top / name, replacement=replacement):
            remove(path)
            with suppress(FileNotFoundError):
                replacement(path)

        for number in itertools.count():
            remove(top)
            (top / "it").mkdir(parents=True)
            (top / "it/file").touch()
            with before_call(number, change) as made:
                try:
                    OPERATIONS[operation](root)
                except SandlotError:
                    pass
                except OSError as error:
                    if error.errno not in content.REFUSALS:
                        failures.add(f"{error.strerror}, with {name} changed before call {number}")
            if not made:
                break
            changes += 1
    assert changes > 30
    assert not failures


def test_a_file_that_moves_out_as_it_is_looked_up_is_found_or_missing(root):
    top = Path(f"/proc/self/fd/{root}/moving")
    (top / "in").mkdir(parents=True)
    (top / "in/file").touch()

    def shuffle():
        (top / "in/file").rename(top / "file")
        (top / "file").rename(top / "in/file")

    with repeating(shuffle):
        counts = {len(entries.beneath(root, "/moving/in", 1)) for _ in range(10_000)}
    assert counts <= {0, 1}
