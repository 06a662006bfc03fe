"""Watching folders. E2B's sync SDK polls, and its async one streams."""

import pytest

from tests.harness import eventually
from tests.integration.either import (
    FileNotFoundException,
    InvalidArgumentException,
    RateLimitException,
)
from tests.integration.raw import route

# Events with long names, and no two in a row alike, so that the kernel merges none.
FLOOD = """python -Sc '
import os
files = [os.open(letter * 250, os.O_CREAT | os.O_WRONLY) for letter in "ab"]
for n in range(60000):
    os.write(files[n % 2], b"x")
'"""


@pytest.fixture
def watched(box):
    box.files.make_dir("w")
    return box


def settled(box, watch):
    """All events so far. A marker shows that no more are on their way."""
    box.sh("mkdir w/marker")
    return watch.until("create", "marker")[:-1]


def test_each_kind_of_change_is_reported_in_order(watched):
    watch = watched.watch("w")
    watched.sh("cd w; echo x >a; chmod 600 a; mv a b; rm b")
    assert settled(watched, watch) == [
        ("create", "a"),
        ("write", "a"),
        ("chmod", "a"),
        ("rename", "a"),
        ("create", "b"),
        ("remove", "b"),
    ]


def test_an_upload_is_reported_under_its_own_name_only(watched):
    watch = watched.watch("w")
    watched.files.write("w/f", "new")
    watched.files.write("w/f", "again")
    events = settled(watched, watch)
    assert [kind for kind, _ in events if kind != "chmod"][:3] == ["create", "write", "write"]
    assert {name for _, name in events} == {"f"}


def test_overwriting_shows_no_spool_file_to_a_watch_on_the_root(box):
    box.files.write("/f", "old")
    watch = box.watch("/")
    box.files.write("/f", "new")
    box.files.make_dir("/marker")
    assert {name for _, name in watch.until("create", "marker")} == {"f", "marker"}


def test_a_plain_watch_ignores_subfolders(watched):
    watched.files.make_dir("w/old")
    watch = watched.watch("w")
    watched.sh("cd w; mkdir new; touch old/f new/f")
    assert settled(watched, watch) == [("create", "new")]


def test_a_recursive_watch_reports_a_file_in_folders_made_a_moment_before(watched):
    watch = watched.watch("w", recursive=True)
    watched.sh("cd w; mkdir -p a/b/c && touch a/b/c/f")
    created = [name for kind, name in settled(watched, watch) if kind == "create"]
    assert created == ["a", "a/b", "a/b/c", "a/b/c/f"]


def test_a_recursive_watch_reports_each_file_of_a_burst_once(watched):
    watch = watched.watch("w", recursive=True)
    watched.sh("cp -r /usr/lib/python3*/email /usr/include/linux/netfilter w")
    made = watched.sh("find w -mindepth 1 -printf '%P\n'").split()
    created = [name for kind, name in settled(watched, watch) if kind == "create"]
    assert sorted(created) == sorted(made)


def test_a_recursive_watch_follows_folders_that_move(watched):
    watched.sh("mkdir -p w/a/deep w/ab w/leaves outside/deep")
    watch = watched.watch("w", recursive=True)
    watched.sh("mv w/a w/b; mv w/leaves left; mv outside w/came")
    watch.until("create", "came/deep")
    watched.sh("touch w/b/deep/f w/ab/f w/came/deep/f left/f")
    files = {name for _, name in settled(watched, watch) if name.endswith("/f")}
    assert files == {"b/deep/f", "ab/f", "came/deep/f"}


def test_a_folder_that_is_removed_and_made_again_is_still_watched(watched):
    watched.sh("mkdir -p w/a/b")
    watch = watched.watch("w", recursive=True)
    watched.sh("cd w; rm -r a; mkdir a; touch a/f")
    assert watch.until("create", "a/f")[:3] == [("remove", "a/b"), ("remove", "a"), ("create", "a")]


def test_a_watch_follows_only_a_symlinked_root(watched):
    watched.sh("mkdir outside; ln -s w link; ln -s ../outside w/out; ln -s . w/self")
    watch = watched.watch("link", recursive=True)
    watched.sh("touch outside/f")
    assert settled(watched, watch) == []


def test_removing_the_watched_folder_is_reported(watched):
    watch = watched.watch("w")
    watched.files.remove("w")
    assert watch.until("remove", ".") == [("remove", ".")]


def test_entries_come_on_request_with_files_that_exist(watched):
    plain, detailed = watched.watch("w"), watched.watch("w", include_entry=True)
    watched.sh("printf 123 >w/f")
    detailed.until("write", "f")
    entry = detailed.events[-1].entry
    assert (entry.path, entry.size, entry.owner) == ("/home/user/w/f", 3, "user")
    watched.sh("rm w/f")
    for watch in (plain, detailed):
        watch.until("remove", "f")
    assert detailed.events[-1].entry is None
    assert [event.entry for event in plain.events] == [None] * 3


def test_odd_names_are_reported(watched):
    watch = watched.watch("w")
    watched.sh(r"cd w; mkdir $'a\nb' $'\xff' € " + "x" * 255)
    assert [name for _, name in settled(watched, watch)] == ["a\nb", "\ufffd", "€", "x" * 255]


def test_only_a_folder_can_be_watched(box):
    with pytest.raises(FileNotFoundException):
        box.watch("missing")
    with pytest.raises(InvalidArgumentException, match="not a directory"):
        box.watch("/etc/passwd")


def test_stopping_a_watch_gives_back_its_share_of_the_limit(server, watched):
    last = watched.watch("w")
    with server.envd(watched.sandbox_id) as http:
        while http.post(route("CreateWatcher"), json={"path": "w"}).is_success:
            pass
    with pytest.raises(RateLimitException, match="limit of watches"):
        watched.watch("w")
    last.stop()

    def rewatched():
        try:
            return watched.watch("w")
        except RateLimitException:  # the server has yet to see a stream close
            return None

    assert settled(watched, eventually(rewatched)) == []


def test_a_poll_drains_the_queue_and_a_removed_watcher_is_not_found(envd):
    watcher = envd.call("CreateWatcher", path="/tmp", recursive=True).json()
    envd.call("MakeDir", path="/tmp/a")
    events = envd.call("GetWatcherEvents", **watcher).json()["events"]
    assert events[0] == {"name": "a", "type": "EVENT_TYPE_CREATE"}
    assert envd.call("GetWatcherEvents", **watcher).json() == {}
    assert envd.call("RemoveWatcher", **watcher).json() == {}
    for method in ("GetWatcherEvents", "RemoveWatcher"):
        assert envd.call(method, **watcher).json()["code"] == "not_found"


def test_a_watcher_that_is_not_polled_gets_an_error_rather_than_a_gap(sandbox, envd):
    watcher = envd.call("CreateWatcher", path="/tmp").json()
    sandbox.commands.run(FLOOD, cwd="/tmp")
    assert len(envd.call("GetWatcherEvents", **watcher).json()["events"]) > 10000
    assert envd.call("GetWatcherEvents", **watcher).json()["code"] == "out_of_range"


def test_a_quiet_watch_gets_keepalives_until_its_deadline(envd):
    headers = {"Keepalive-Ping-Interval": "1", "Connect-Timeout-Ms": "1300"}
    start, *middle, last = envd.collect("WatchDir", {"path": "/tmp"}, headers)
    assert start == {"start": {}}
    assert middle[0] == {"keepalive": {}}
    assert last["error"]["code"] == "deadline_exceeded"
