"""A tour of the e2b SDK, which test_older_clients.py runs under other releases of it."""

import time
import uuid
from datetime import timedelta
from importlib.metadata import version

from e2b import CommandExitException, FilesystemEventType, PtySize, Sandbox, SandboxQuery


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def commands(sandbox):
    result = sandbox.commands.run("echo $GREETING $(whoami); echo oops >&2")
    assert (result.stdout, result.stderr) == ("hello user\n", "oops\n")
    try:
        failed = sandbox.commands.run("exit 3")
    except CommandExitException as error:
        failed = error
    assert failed.exit_code == 3


def background(sandbox):
    sleeper = sandbox.commands.run("sleep 600", background=True)
    assert [each.pid for each in sandbox.commands.list()] == [sleeper.pid]
    assert sleeper.kill()
    eventually(lambda: not sandbox.commands.list())
    assert not sandbox.commands.kill(sleeper.pid)


def stdin(sandbox):
    reader = sandbox.commands.run("head -n 1", background=True, stdin=True)
    sandbox.commands.send_stdin(reader.pid, "café\n")
    assert reader.wait().stdout == "café\n"


def pty(sandbox):
    terminal = sandbox.pty.create(PtySize(rows=24, cols=80))
    sandbox.pty.resize(terminal.pid, PtySize(rows=31, cols=101))
    sandbox.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = bytearray()
    assert terminal.wait(on_pty=screen.extend).exit_code == 0
    assert b"31 101" in screen


def files(sandbox):
    content = bytes(range(256)) * 1024
    assert sandbox.files.make_dir("work")
    assert sandbox.files.write("work/a", content).path == "/home/user/work/a"
    sandbox.files.write_files([{"path": f"work/{name}", "data": name} for name in "bc"])
    sandbox.files.rename("work/a", "work/d")
    assert sandbox.files.read("work/d", format="bytes") == content
    assert sandbox.files.get_info("work/d").size == len(content)
    assert [entry.name for entry in sandbox.files.list("work")] == ["b", "c", "d"]
    sandbox.files.remove("work")
    assert not sandbox.files.exists("work")


def watch(sandbox):
    sandbox.files.make_dir("watched/inner")
    watcher = sandbox.files.watch_dir("watched", recursive=True)
    sandbox.commands.run("touch watched/inner/new")
    event = eventually(watcher.get_new_events)[0]
    assert (event.name, event.type) == ("inner/new", FilesystemEventType.CREATE)
    watcher.stop()


def lifecycle(sandbox, metadata):
    listed = Sandbox.list(query=SandboxQuery(metadata=metadata)).next_items()
    assert [each.sandbox_id for each in listed] == [sandbox.sandbox_id]
    before = sandbox.get_info()
    assert before.metadata == metadata
    sandbox.set_timeout(3600)
    assert sandbox.get_info().end_at - before.end_at > timedelta(minutes=50)
    assert eventually(sandbox.get_metrics)[-1].cpu_count == before.cpu_count

    again = Sandbox.connect(sandbox.sandbox_id)
    assert again.is_running()
    again.files.write("note", "still here")
    assert again.files.read("note") == again.commands.run("cat note").stdout == "still here"
    assert again.kill()
    assert not sandbox.is_running()
    assert not again.is_running()
    assert not Sandbox.kill(sandbox.sandbox_id)


if __name__ == "__main__":
    metadata = {"smoke": uuid.uuid4().hex}
    with Sandbox.create(timeout=120, envs={"GREETING": "hello"}, metadata=metadata) as sandbox:
        for stop in (commands, background, stdin, pty, files, watch):
            stop(sandbox)
        lifecycle(sandbox, metadata)
    print(f"passed with e2b {version('e2b')}")
