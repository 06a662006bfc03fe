"""What our SDK makes of answers that a real server gives only by accident or after minutes."""

import json
import logging
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from e2b_code_interpreter import models as e2b_models

import sandlot
from sandlot import RetryPolicy, Sandbox
from sandlot.code_interpreter.charts import BarChart, ChartType, LineChart, ScaleType
from tests.integration.cli_support import sandlot as cli
from tests.integration.flavours import SandlotAsync, SandlotSync

QUICK = RetryPolicy(retries=3, backoff=0.001, max_backoff=0.001)
OPENED = {"sandboxID": "box", "envdAccessToken": "token", "grpcPort": None, "grpcMark": ""}
OPENED |= {"domain": "", "trafficAccessToken": None}
END = {"type": "end_of_execution"}
ERROR = {"type": "error", "name": "E", "value": "v", "traceback": "t"}
BUILD = {"templateID": "t", "buildID": "b"}
BUILDING = 409, {"code": 409, "error_code": "template_building", "message": "it is being built"}
AXES = dict.fromkeys(("x_label", "y_label", "x_unit", "y_unit"))
BARS = {"type": "bar", "title": "B", "elements": [{"label": "a", "group": "g", "value": 2}], **AXES}
LINE = {"type": "line", "title": "L", "elements": [{"label": "a", "points": [[1, 2]]}], **AXES}
LINE |= {"x_ticks": [1], "x_tick_labels": ["1"], "x_scale": "log"}
LINE |= {"y_ticks": [2], "y_tick_labels": ["2"], "y_scale": "new"}


def out(text, kind="stdout"):
    return {"type": kind, "text": text, "timestamp": 7}


def result(**fields):
    return {"type": "result", **fields}


class Scripted(BaseHTTPRequestHandler):
    """Gives the next of the server's `answers`: a status with JSON, or a list of lines."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers))
        answer = self.server.answers.popleft()
        is_stream = isinstance(answer, list)
        self.send_response(200 if is_stream else answer[0])
        self.send_header("content-type", f"application/{'x-ndjson' if is_stream else 'json'}")
        self.end_headers()
        for line in answer if is_stream else answer[1:]:
            self.wfile.write(line if isinstance(line, bytes) else f"{json.dumps(line)}\n".encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def script():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as script:
        script.answers, script.requests = deque(), []
        script.url = f"http://127.0.0.1:{script.server_port}"
        threading.Thread(target=script.serve_forever, args=[0.005], daemon=True).start()
        yield script
        script.shutdown()
    assert not script.answers


@pytest.fixture(params=[SandlotSync, SandlotAsync], ids=["sync", "async"])
def given(script, request):
    """A sandbox whose next calls get these answers."""
    with request.param.factory() as create:

        def given(*answers):
            script.answers += [(201, OPENED), *answers]
            return create(api_url=script.url, retries=QUICK)

        yield given


def test_a_replay_that_is_cut_differently_repeats_nothing(given, script):
    first, second, seen = result(text="1"), result(text="2"), []
    began = {"type": "number_of_executions", "execution_count": 1}
    box = given(
        [{"type": "keepalive"}],
        [began, out("ab"), out("é", "stderr"), first, b'{"type": "stdout", "te'],
        [out("a"), out("é!", "stderr"), out("bc"), first, second, ERROR],
        [out("abcd"), first, second, out("é!", "stderr"), ERROR, {"type": "newer"}, END],
    )
    names = ("on_stdout", "on_stderr", "on_result", "on_error")
    execution = box.run_code("", **dict.fromkeys(names, seen.append))
    assert " ".join(getattr(each, "name", str(each)) for each in seen) == (
        "ab é Result(1) ! c Result(2) E d"
    )
    assert execution.logs == sandlot.Logs(["ab", "c", "d"], ["é", "!"])
    assert len(execution.results) == 2
    tries = [headers for _, headers in script.requests[1:]]
    assert len({each["idempotency-key"] for each in tries}) == 1
    assert [each["sandlot-wake"] for each in tries] == [None, "false", "false", "false"]
    assert [each["sandlot-replay"] for each in tries] == [None, None, "true", "true"]


def test_only_a_stream_that_gets_further_earns_more_retries(given):
    growing = [[out("x" * size)] for size in range(1, 8)]
    assert "".join(given(*growing, [END]).run_code("").logs.stdout) == "x" * 7
    with pytest.raises(sandlot.SandboxUnreachableException, match="ended before the cell"):
        given(*[[out("x")]] * 4).run_code("")


def test_a_cell_that_cannot_be_replayed_is_not_sent_again(given):
    with pytest.raises(sandlot.SandboxException, match="may have run") as caught:
        given([out("x")], (410, {"code": 410, "message": "too late"})).run_code("")
    assert caught.value.status_code == 410


@pytest.mark.parametrize(
    "line",
    [
        b"\n",
        b"[1]\n",
        b'{"type": "result", "text": "\xff"}\n',
        b'{"type": "result", "json": %s}\n' % (b"9" * 9000),
        b'{"type": "result", "json": %s}\n' % (b"[" * 100_000 + b"]" * 100_000),
        b"x" * (17 << 20) + b"x",
        {"type": "stdout", "text": 1, "timestamp": 1},
        {"type": "error", "name": "E"},
        result(png=["a"]),
        result(extra=[]),
        result(chart={"type": ["bar"]}),
        result(chart={"title": "no type"}),
        result(chart=BARS | {"elements": [1]}),
        result(chart=LINE | {"elements": [{"points": [[1]]}]}),
    ],
    ids=lambda line: str(line)[:50],
)
def test_a_bad_line_is_a_clean_error(given, line):
    with pytest.raises(sandlot.SandboxException, match="cannot be read") as caught:
        given([line]).run_code("")
    assert caught.value.code == "bad_output"


def test_the_largest_result_is_read_quickly(given):
    box, began = given([result(png="A" * (16 << 20)), END]), time.process_time()
    assert box.run_code("").results[0].to_bytes() == bytes(12 << 20)
    assert time.process_time() - began < 2


def test_results_read_as_those_of_e2b_do(given):
    both = {"type": "superchart", "title": None, "elements": [BARS, LINE]}
    lines = [{"type": "number_of_executions", "execution_count": 3}, out("a"), ERROR]
    lines += [result(png="QQ==", chart=both), result(text="[1]", json=[1], is_main_result=True)]
    ours, theirs = given([*lines, END]).run_code(""), e2b_models.Execution()
    for line in lines:
        e2b_models.parse_output(theirs, json.dumps(line))
    assert (ours.to_json(), repr(ours)) == (theirs.to_json(), repr(theirs))
    assert (ours.text, ours.execution_count) == ("[1]", 3)
    bars, line = ours.results[0].chart.elements
    assert (type(bars), bars.type, bars.elements[0].value) == (BarChart, ChartType.BAR, 2)
    assert (type(line), line.elements[0].points) == (LineChart, [(1, 2)])
    assert (line.x_scale, line.y_scale) == (ScaleType.LOG, ScaleType.UNKNOWN)


def test_a_result_is_saved_in_the_format_of_the_suffix(tmp_path):
    shown = sandlot.Result(text="é", jpeg="QQ==", json={"a": 1}, extra={"x/y": [1]})
    assert shown.save(tmp_path / "a.JPG").read_bytes() == b"A"
    assert shown.save(tmp_path / "a.txt").read_text() == "é"
    assert shown.save(tmp_path / "a.json").read_text() == '{"a": 1}'
    assert json.loads(sandlot.Execution([shown]).to_json())["results"][0]["x/y"] == [1]
    with pytest.raises(sandlot.InvalidArgumentException, match="text, jpeg, json, x/y"):
        shown.save(tmp_path / "a.png")
    assert not (tmp_path / "a.png").exists()


def page(status, *entries, **more):
    stamp = {"timestamp": "2026-01-01T00:00:00Z", "level": "info"}
    logged = [{**stamp, "kind": kind, "message": message} for kind, message in entries]
    return 200, {**BUILD, "status": status, "logEntries": logged, "logs": [], **more}


PREPARING = [
    (200, {**BUILD, "status": "building"}),
    page("building", ("step", "RUN pip install"), ("output", "Collecting numpy")),
]


def test_a_create_shows_the_build_that_it_waits_for(script, capsys, caplog):
    script.answers += [BUILDING, *PREPARING, page("ready"), (201, OPENED)] * 2
    assert Sandbox.create("python", api_url=script.url).sandbox_id == "box"
    said = capsys.readouterr()
    assert (said.out, len(said.err.splitlines())) == ("", 2)
    assert "Building the template python" in said.err
    assert said.err.endswith("RUN pip install\n")
    assert script.requests[0][1]["sandlot-wait"] == "false"
    assert script.requests[1][0] == "/sandlot/v1/templates/python/prepare"

    with caplog.at_level(logging.INFO):
        Sandbox.create("python", api_url=script.url, logger=logging.getLogger("mine"))
    assert (capsys.readouterr().err, len(caplog.messages)) == ("", 2)


def test_a_create_whose_build_fails_says_why(script):
    failed = page("error", reason={"message": "pip found no numpy", "step": "1"})
    script.answers += [BUILDING, *PREPARING, failed]
    with pytest.raises(sandlot.BuildException, match="python could not be built: pip found no"):
        Sandbox.create("python", api_url=script.url)


def test_template_prepare_shows_the_whole_build(script, monkeypatch):
    monkeypatch.setenv("SANDLOT_URL", script.url)
    script.answers += [*PREPARING, page("ready"), (200, {**BUILD, "status": "ready"})]
    done = cli("template", "prepare", "python", "base")
    assert (done.returncode, done.stdout) == (0, "python\nbase\n")
    assert "Collecting numpy" in done.stderr
