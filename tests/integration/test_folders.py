"""Stat, list, make, move and remove, through each SDK."""

from datetime import UTC, datetime

import pytest

from tests.integration.either import FileNotFoundException, InvalidArgumentException


def paths(entries):
    return [entry.path.removeprefix("/home/user/") for entry in entries]


def test_stat_describes_a_file(box):
    box.sh("printf 12345 >f; chmod 640 f; touch -d '2020-02-03 04:05:06.5 UTC' f")
    info = box.files.get_info("f")
    assert (info.name, info.type, info.path, info.size) == (
        "f",
        box.sdk.FileType.FILE,
        "/home/user/f",
        5,
    )
    assert (info.mode, info.permissions) == (0o640, "-rw-r-----")
    assert (info.owner, info.group, info.symlink_target) == ("user", "user", None)
    assert info.modified_time == datetime(2020, 2, 3, 4, 5, 6, 500000, UTC)


def test_stat_describes_the_root_folder(box):
    info = box.files.get_info("/")
    assert (info.name, info.path, info.type) == ("/", "/", box.sdk.FileType.DIR)
    assert (info.permissions, info.owner) == ("drwxr-xr-x", "root")


def test_unknown_owners_are_shown_by_number(box):
    box.sh("touch /tmp/f; chown 1234:4321 /tmp/f", user="root")
    info = box.files.get_info("/tmp/f")
    assert (info.owner, info.group) == ("1234", "4321")


def test_a_missing_path_does_not_exist(box):
    assert box.files.exists("/etc/passwd")
    assert not box.files.exists("missing")
    assert not box.files.exists("/etc/passwd/below")
    for call in (box.files.get_info, box.files.list):
        with pytest.raises(FileNotFoundException):
            call("missing")


def test_a_symlink_is_described_by_its_final_target(box):
    box.sh("echo x >f; chmod 600 f; ln -s f one; ln -s one two; ln -s /tmp folder")
    info = box.files.get_info("two")
    assert (info.type, info.symlink_target_type) == (
        box.sdk.FileType.SYMLINK,
        box.sdk.FileType.FILE,
    )
    assert (info.symlink_target, info.mode) == ("/home/user/f", 0o600)
    assert info.permissions == "Lrwxrwxrwx"
    assert box.files.get_info("folder").symlink_target_type == box.sdk.FileType.DIR
    assert box.files.read("two") == "x\n"


def test_a_link_that_leads_nowhere_names_itself(box):
    box.sh("ln -s nowhere dangling; ln -s loop loop")
    for name in ("dangling", "loop"):
        info = box.files.get_info(name)
        assert (info.symlink_target, info.symlink_target_type) == (f"/home/user/{name}", None)
    with pytest.raises(InvalidArgumentException, match="symbolic links"):
        box.files.read("loop")


def test_list_is_depth_first_in_name_order(box):
    box.sh("mkdir -p t/a/deep t/b; touch t/a/deep/f t/a/z t/a.txt t/B t/.hidden")
    assert paths(box.files.list("t")) == ["t/.hidden", "t/B", "t/a", "t/a.txt", "t/b"]
    two = ["t/.hidden", "t/B", "t/a", "t/a/deep", "t/a/z", "t/a.txt", "t/b"]
    assert paths(box.files.list("t", depth=2)) == paths(box.files.list("t/", depth=2)) == two
    assert paths(box.files.list("t", depth=99)) == [*two[:4], "t/a/deep/f", *two[4:]]


def test_list_follows_only_a_symlinked_root(box):
    box.sh("mkdir real; touch real/f; ln -s . real/self; ln -s real link")
    assert paths(box.files.list("link", depth=5)) == ["link/f", "link/self"]


def test_list_leaves_out_special_files_and_dangling_links(box):
    box.sh("mkdir t; cd t; touch f; mkfifo fifo; ln -s nowhere dangling")
    assert paths(box.files.list("t")) == ["t/f"]


def test_a_large_folder_is_listed_and_removed_whole(box):
    box.sh("mkdir t; cd t; seq -w 1500 | xargs touch")
    assert [entry.name for entry in box.files.list("t")] == [f"{n:04}" for n in range(1, 1501)]
    box.files.remove("t")
    assert not box.files.exists("t")


def test_a_name_that_is_not_utf8_breaks_neither_list_nor_remove(box):
    box.sh(r"mkdir -p t/$'a\xff'; touch t/$'a\xff'/f; ln -s $'a\xff' t/link")
    assert paths(box.files.list("t", depth=2)) == ["t/a\ufffd", "t/a\ufffd/f", "t/link"]
    box.files.remove("t")
    assert not box.files.exists("t")


def test_make_dir_makes_parents_and_says_whether_it_was_new(box):
    assert box.files.make_dir("/opt/a/b") is True
    assert box.sh("stat -c '%U %a' /opt/a /opt/a/b") == "user 755\n" * 2
    assert box.files.make_dir("/opt/a/b") is False
    assert box.files.make_dir("/") is False


def test_make_dir_refuses_a_file(box):
    for path in ("/etc/passwd", "/etc/passwd/below"):
        with pytest.raises(InvalidArgumentException, match="not a directory"):
            box.files.make_dir(path)


def test_move_makes_parents_and_replaces_a_file(box):
    box.files.write_files([{"path": "a", "data": "A"}, {"path": "b", "data": "B"}])
    moved = box.files.rename("a", "x/y/c")
    assert (moved.name, moved.path, moved.size) == ("c", "/home/user/x/y/c", 1)
    assert box.files.get_info("x/y").owner == "user"
    box.files.rename("b", "x/y/c")
    assert box.files.rename("x", "z").type == box.sdk.FileType.DIR
    assert box.files.read("z/y/c") == "B"
    assert not any(map(box.files.exists, "abx"))


def test_a_folder_from_the_template_can_be_moved_and_removed(box):
    names = [entry.name for entry in box.files.list("/etc/skel")]
    box.files.rename("/etc/skel", "/opt/skel")
    assert [entry.name for entry in box.files.list("/opt/skel")] == names != []
    box.files.remove("/opt/skel")
    assert not box.files.exists("/opt/skel")
    assert not box.files.exists("/etc/skel")


def test_a_move_that_cannot_be_done_says_why(box):
    box.sh("mkdir -p a full/f; touch f")
    with pytest.raises(FileNotFoundException, match="missing"):
        box.files.rename("missing", "new/b")
    assert not box.files.exists("new")
    for source, destination, reason in [
        ("a", "full", "not empty"),
        ("f", "a", "is a directory"),
        ("a", "a/inside", "into itself"),
        ("f", "/dev/shm/f", "another filesystem"),
    ]:
        with pytest.raises(InvalidArgumentException, match=reason):
            box.files.rename(source, destination)


def test_remove_is_recursive_and_never_follows_a_link(box):
    box.sh("mkdir -p t/a/b kept; touch t/a/b/f kept/f; mkfifo t/p; ln -s ~/kept t/l; ln -s kept l")
    for path in ("t", "l/", "missing", "kept/f/below"):
        box.files.remove(path)
    assert box.sh("ls -d * kept/*") == "kept\nkept/f\n"


def test_remove_handles_a_tree_deeper_than_a_path_can_name(box):
    box.sh("mkdir -p t/$(printf 'a-long-name/%.0s' $(seq 500))")
    box.files.remove("t")
    assert not box.files.exists("t")


def test_an_empty_path_or_the_root_is_never_removed(box):
    for path in ("", "/", "/tmp/.."):
        with pytest.raises(InvalidArgumentException):
            box.files.remove(path)
    assert box.files.exists("~/.bashrc")
