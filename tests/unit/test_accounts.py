"""A guest's account files, which may hold anything, and the paths that depend on them."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sandlot.server.errors import InvalidArgument, Unauthenticated
from sandlot.server.sandboxes.accounts import MAX_PATH, Accounts, User

seeded = settings(derandomize=True, database=None, deadline=None)

ADA = User("ada", 1000, 1000, (1000,), "/home/ada")
cells = st.sampled_from(
    [b"ada", b"root", b"ada,root", b"0", b"7", b"-1", b"4294967295", b"9" * 5000, "²".encode()]
) | st.binary(max_size=4)
account_files = st.lists(st.lists(cells, max_size=8).map(b":".join)).map(b"\n".join)
paths = st.lists(st.sampled_from(["/", "/", ".", "..", "~", "a", "é", "\0", "\udcff", "x" * 2100]))


def test_a_user_has_its_own_group_first_and_then_those_that_list_it():
    accounts = Accounts(
        b"ada:x:1000:100::/home/ada:/bin/sh\nada:x:1:1::/:\nalias:x:1000:100:::\n",
        b"sudo:x:27:bob,ada\nusers:x:100:ada\nother:x:5:adam\n",
    )
    assert accounts.user("ada") == User("ada", 1000, 100, (100, 27), "/home/ada")
    assert accounts.user("alias").home == "/"
    assert (accounts.user_name(1000), accounts.user_name(9)) == ("ada", "9")
    assert (accounts.group_name(27), accounts.group_name(9)) == ("sudo", "9")


@pytest.mark.parametrize(
    "line",
    [b"ada", b"ada:x:1:1", b"ada:x::1::/:", b"ada:x:-1:1::/:", b"ada:x:4294967295:1::/:"],
)
def test_a_line_that_makes_no_sense_is_skipped(line):
    with pytest.raises(Unauthenticated):
        Accounts(line, b"").user("ada")


@seeded
@given(account_files, account_files)
@example(b"root:x:0:0::/ro\0ot:/bin/sh", b"")
def test_root_is_usable_whatever_the_files_hold(passwd, group):
    root = Accounts(passwd, group).user("root")
    assert all(0 <= number < 2**32 - 1 for number in (root.uid, root.gid, *root.groups))
    assert "\0" not in root.home


@pytest.mark.parametrize(
    ("path", "workdir", "resolved"),
    [
        ("", None, "/home/ada"),
        ("", "/app", "/app"),
        (".", "/app", "/home/ada"),
        ("~", "/app", "/home/ada"),
        ("a", "/app", "/home/ada/a"),
        ("~//a/", None, "/home/ada/a"),
        ("a/~", None, "/home/ada/a/~"),
        ("//a", None, "/a"),
        ("../../..", None, "/"),
    ],
)
def test_only_an_empty_path_means_the_workdir(path, workdir, resolved):
    assert ADA.resolve(path, workdir) == resolved


@settings(seeded, max_examples=300)
@given(paths.map("".join))
def test_a_path_is_refused_or_made_absolute_and_plain(path):
    try:
        resolved = ADA.resolve(path, None)
    except InvalidArgument:
        assert path.startswith("~") or any(odd in path for odd in ("\0", "\udcff", "x"))
        return
    assert resolved == "/" or not {"", ".", ".."} & set(resolved.split("/")[1:])
    assert resolved.startswith("/")
    assert "\0" not in resolved
    assert len(resolved.encode()) <= MAX_PATH
    assert ADA.resolve(resolved, None) == resolved
