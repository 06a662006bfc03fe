"""Reading and writing files, through each SDK."""

import io
import random

import pytest

from tests.harness import eventually
from tests.integration.either import (
    AuthenticationException,
    FileNotFoundException,
    InvalidArgumentException,
    SandboxException,
)

NOISE = random.Random(0).randbytes(5 << 20 | 1)  # more than the agent copies in one step
ODD_NAMES = [
    "with space",
    " padded ",
    "ünï€😀",
    "-rf",
    "a+b&c=d?e#f",
    "100%",
    "%41",
    "semi; name=colon",
    'dou"ble',
    "it's",
    "back\\slash",
    "ends\\",
    "line\nbreak",
    "$(id)*",
    "...",
    "x" * 255,
]


def test_text_comes_back_as_it_was_written(box):
    info = box.files.write("note.txt", "héllo\r\n")
    assert (info.name, info.type, info.path) == (
        "note.txt",
        box.sdk.FileType.FILE,
        "/home/user/note.txt",
    )
    assert box.files.read("note.txt") == box.sh("cat note.txt") == "héllo\r\n"


@pytest.mark.parametrize("upload", [{}, {"use_octet_stream": True}, {"gzip": True}], ids=str)
def test_bytes_of_any_length_come_back_exactly(box, upload):
    for size in (len(NOISE), 0, 1, 4096, 4097, 256 << 10, len(NOISE)):
        box.files.write("data", NOISE[:size], **upload)
        assert box.files.read("data", format="bytes", gzip="gzip" in upload) == NOISE[:size]


@pytest.mark.parametrize("gzip", [False, True])
def test_content_streams_both_ways(box, gzip):
    chunks = (NOISE[at : at + 100_000] for at in range(0, len(NOISE), 100_000))
    box.write_stream("data", chunks, gzip=gzip)
    assert b"".join(box.read_stream("data", gzip=gzip)) == NOISE


def test_an_open_file_can_be_uploaded(box):
    box.files.write("data", io.BytesIO(NOISE))
    assert box.files.read("data", format="bytes") == NOISE


def test_many_files_go_in_one_request(box):
    files = [{"path": f"tree/{n % 7}/{n}.txt", "data": f"{n}\n"} for n in range(200)]
    written = box.files.write_files([*files, {"path": "/tmp/empty", "data": b""}])
    assert [info.path for info in written] == [
        *(f"/home/user/{file['path']}" for file in files),
        "/tmp/empty",
    ]
    paths = " ".join(info.path for info in written)
    assert box.sh(f"cat {paths}") == "".join(file["data"] for file in files)


def test_one_path_twice_in_a_request_is_refused(box):
    with pytest.raises(InvalidArgumentException, match="twice"):
        box.files.write_files([{"path": "a", "data": "1"}, {"path": "~/a", "data": "2"}])
    assert box.files.read("a") == "1"


def test_odd_names_work_in_every_call(box):
    box.files.write_files([{"path": f"many/{name}", "data": name} for name in ODD_NAMES])
    assert [entry.name for entry in box.files.list("many")] == sorted(ODD_NAMES)
    for name in ODD_NAMES:
        assert box.files.read(f"many/{name}") == name
        assert box.files.write(f"one/{name}", "x").name == name
        assert box.files.rename(f"one/{name}", f"two/{name}").name == name
        box.files.remove(f"two/{name}")
    assert box.files.list("one") == box.files.list("two") == []


def test_paths_are_resolved_against_the_users_home(box):
    for path in ("a", "./a", "~/a", "~//a", "b/../a", "//home//user/a"):
        assert box.files.write(path, "").path == "/home/user/a"
    assert box.files.write("a", "", user="root").path == "/root/a"
    assert box.files.get_info("~").path == box.files.get_info("").path == "/home/user"
    with pytest.raises(InvalidArgumentException, match="~root"):
        box.files.read("~root/a")


def test_a_new_file_and_its_new_parents_belong_to_the_user(box):
    box.files.write("/opt/a/b/f", "x")
    assert box.sh("stat -c '%U:%G %a' /opt /opt/a /opt/a/b /opt/a/b/f").splitlines() == [
        "root:root 755",
        "user:user 755",
        "user:user 755",
        "user:user 644",
    ]


def test_file_calls_act_as_root_whoever_the_user_is(box):
    box.sh("echo secret >/root/private; chmod 600 /root/private", user="root")
    assert box.files.read("/root/private") == "secret\n"


def test_overwriting_keeps_the_mode_and_links_and_takes_ownership(box):
    box.sh("cd /tmp; echo a long line >f; chmod 750 f; ln f hard; ln -s f soft", user="root")
    box.files.write("/tmp/soft", "short")
    assert box.sh("cd /tmp; cat hard; stat -c ' %U %a' f; readlink soft") == "short user 750\nf\n"


def test_a_file_from_the_template_can_be_overwritten(box):
    box.files.write("/etc/debian_version", "mine", user="root")
    assert box.sh("cat /etc/debian_version") == "mine"


def test_writing_through_a_dangling_link_creates_its_target(box):
    box.sh("ln -s target link")
    box.files.write("link", "x")
    assert box.sh("cat target; stat -c ' %U' target; readlink link") == "x user\ntarget\n"


def test_files_that_misstate_their_size_are_read_whole(box):
    assert box.files.read("/proc/version") == box.sh("cat /proc/version")


def test_a_missing_file_is_not_found(box):
    box.sh("ln -s nowhere dangling")
    for path in ("missing", "no/such/folder", "dangling"):
        with pytest.raises(FileNotFoundException, match=path):
            box.files.read(path)


def test_a_folder_cannot_be_read_or_written(box):
    with pytest.raises(InvalidArgumentException, match="is a directory"):
        box.files.read("/tmp")
    with pytest.raises(InvalidArgumentException, match="is a directory"):
        box.files.write("/tmp", NOISE)
    with pytest.raises(InvalidArgumentException, match="not a directory"):
        box.files.write("/etc/passwd/below", "x")


def test_a_read_only_place_refuses_a_write(box):
    with pytest.raises(SandboxException, match="permission denied"):
        box.files.write("/proc/sys/kernel/hostname", "x")


def test_an_unknown_user_is_refused(box):
    for call in (box.files.read, box.files.list, box.files.make_dir):
        with pytest.raises(AuthenticationException, match="nemo"):
            call("/tmp", user="nemo")
    with pytest.raises(AuthenticationException, match="nemo"):
        box.files.write("/tmp/f", "x", user="nemo")


def test_fifos_and_devices_are_refused_at_once(box):
    box.sh("mkfifo fifo; ln -s fifo link")
    for path in ("fifo", "link", "/dev/zero", "/dev/tty"):
        with pytest.raises(InvalidArgumentException, match="not a regular file"):
            box.files.read(path)
        with pytest.raises(InvalidArgumentException, match="not a regular file"):
            box.files.write(path, "x")
        for call in (box.files.list, box.watch):
            with pytest.raises(InvalidArgumentException, match="not a directory"):
                call(path)


def test_a_refused_write_does_not_wake_a_fifos_reader(box):
    reader = box.commands.run("mkfifo fifo; exec cat fifo", background=True)
    eventually(lambda: box.sh(f"ps -o comm=,state= {reader.pid}").split() == ["cat", "S"])
    with pytest.raises(InvalidArgumentException):
        box.files.write("fifo", "refused")
    box.sh("echo wanted >fifo", timeout=5)
    assert reader.wait().stdout == "wanted\n"


def test_metadata_is_kept_and_follows_a_move(box):
    kept = {"author": "Ada L.", "empty": ""}
    assert box.files.write("d/f", "x", metadata={"Author": "Ada L.", "empty": ""}).metadata == kept
    assert box.files.get_info("d/f").metadata == kept
    assert box.files.rename("d/f", "d/g").metadata == kept
    assert [entry.metadata for entry in box.files.list("d")] == [kept]


def test_each_upload_replaces_all_metadata_and_no_other_attribute(box):
    box.files.write("f", "x", metadata={"a": "1", "b": "2"})
    box.sh("""python -Sc 'import os; os.setxattr("f", "user.own", b"1")'""")
    box.files.write("f", "y", metadata={"k" * 246: "3"})
    assert box.files.get_info("f").metadata == {"k" * 246: "3"}
    box.files.write("f", "z")
    assert box.files.get_info("f").metadata is None
    assert box.sh("""python -Sc 'import os; print(os.listxattr("f"))'""") == "['user.own']\n"


def test_metadata_applies_to_every_file_of_a_request(box):
    box.files.write_files([{"path": name, "data": ""} for name in "ab"], metadata={"k": "v"})
    assert [box.files.get_info(name).metadata for name in "ab"] == [{"k": "v"}] * 2


def test_metadata_that_is_refused_changes_nothing(box):
    box.files.write("f", "old", metadata={"a": "1"})
    more_than_ext4_holds = {f"k{n}": "v" for n in range(400)}
    for metadata in ({"k" * 247: "v"}, {"k": "v" * 4096}, more_than_ext4_holds):
        for path in ("f", "new"):
            with pytest.raises(InvalidArgumentException, match="metadata"):
                box.files.write(path, "new", metadata=metadata)
    assert (box.files.read("f"), box.files.get_info("f").metadata) == ("old", {"a": "1"})
    assert not box.files.exists("new")


def test_signed_urls_need_no_other_credential(server, box):
    with server.client() as browser:
        upload = box.upload_url("up/a b.txt", user="root", use_signature_expiration=60)
        assert browser.post(local(server, upload), files={"file": b"sent"}).status_code == 200
        assert box.files.get_info("/root/up/a b.txt").owner == "root"
        assert browser.get(local(server, box.download_url("/root/up/a b.txt"))).text == "sent"


def test_a_signed_url_allows_only_what_was_signed(server, box):
    box.files.write("f", "x")
    url = local(server, box.download_url("f", use_signature_expiration=60))
    with server.client() as browser:
        assert browser.get(url).status_code == 200
        refused = [
            browser.post(url, files={"file": b"y"}),
            browser.get(url.replace("path=f", "path=.bashrc")),
            browser.get(url + "&username=root"),
            browser.get(url.replace("expiration=", "expiration=1")),
            browser.get(local(server, box.upload_url("f"))),
            browser.get(local(server, box.download_url("f", use_signature_expiration=-5))),
        ]
    assert [reply.status_code for reply in refused] == [401] * 6
    assert "expired" in refused[-1].json()["message"]


def local(server, url):
    assert url.startswith(f"{server.url}/files?")
    return url
