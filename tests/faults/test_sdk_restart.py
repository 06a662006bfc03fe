"""Our SDK's calls ride out a restart of the server."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sandlot import Sandbox
from tests.harness import eventually


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_a_restart_during_run_loses_and_repeats_nothing(start_server, create_ours, stop):
    server = start_server()
    box, pieces, lines = create_ours(**server.options), [], 2_000_000
    echo = box.commands.run("cat", background=True, stdin=True)
    watch = box.watch(".")

    stopped = threading.Event()

    def slowly(piece):
        pieces.append(piece)
        stopped.wait(0.05)

    def feed():
        for n in range(300):
            echo.send_stdin(f"{n}\n")
            time.sleep(0.002)

    with ThreadPoolExecutor() as threads:
        script = f"echo ran >> log; seq {lines}; mkdir done; echo end >&2"
        running = threads.submit(box.commands.run, script, on_stdout=slowly)
        feeding = threads.submit(feed)
        eventually(lambda: len(pieces) > 5)
        server.stop(stop)
        assert not running.done()
        stopped.set()
        server.start()
        result = running.result()
        feeding.result()

    assert result.stdout == "".join(pieces) == "".join(f"{n}\n" for n in range(1, lines + 1))
    assert (result.stderr, box.files.read("log")) == ("end\n", "ran\n")
    echo.close_stdin()
    assert echo.wait().stdout == "".join(f"{n}\n" for n in range(300))
    assert watch.until("create", "done") == [
        ("create", "log"),
        ("write", "log"),
        ("create", "done"),
    ]
    watch.stop()


def test_commands_that_end_while_the_server_is_down_keep_all_their_output(start_server):
    server = start_server()
    sandbox = Sandbox.create(**server.options)
    script = "until [ -s go ]; do sleep 0.05; done; head -c 3M /dev/zero"
    handles = [sandbox.commands.run(script, background=True) for _ in range(8)]
    sandbox.commands.run("touch go")
    server.crash()
    Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/root/home/user/go").write_text("now")
    server.start()
    assert [len(each.wait().stdout) for each in handles] == [3 << 20] * 8
