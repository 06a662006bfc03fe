"""The data assistant, the coding agent and the tool-call loop in examples/."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sandlot.code_interpreter import Sandbox
from tests import harness

EXAMPLES = harness.REPO / "examples"
ASSISTANT = "data_assistant/assistant.py"
AGENT = "coding_agent/agent.py"
LOOP = "tool_loop/loop.py"
PNG = b"\x89PNG"


@pytest.fixture
def run(interpreter, tmp_path):
    """Runs an example in `tmp_path`. By the end of the test, it must have left no sandbox."""

    def run(example, *arguments, **variables):
        command = [sys.executable, EXAMPLES / example, *arguments]
        env = interpreter.env | variables
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    before = {*interpreter.running(), *interpreter.paused()}
    yield run
    assert {*interpreter.running(), *interpreter.paused()} <= before


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def complaint(result):
    assert result.returncode == 1
    return result.stderr.strip()


def test_assistant_charts_an_export_offline_and_continues_after_a_pause(run, interpreter, tmp_path):
    said = output(run(ASSISTANT, "start"))
    sandbox_id = said.split()[-1]
    try:
        assert [line.split() for line in said.splitlines()[1:7]] == [
            ["2026-01", "3", "2510.75"],
            ["2026-02", "3", "2095.75"],
            ["2026-03", "2", "3105.40"],
            ["2026-04", "3", "2905.10"],
            ["2026-05", "4", "4580.60"],
            ["2026-06", "2", "3775.80"],
        ]
        assert (tmp_path / "monthly.png").read_bytes().startswith(PNG)
        info = interpreter.api.get(f"/sandboxes/{sandbox_id}").json()
        assert (info["state"], info["allowInternetAccess"]) == ("paused", False)

        assert "The best month was 2026-05" in output(run(ASSISTANT, "continue", sandbox_id))
        code = "print((monthly * 10**6).tail(1)); len(sales), str(best)"
        assert output(run(ASSISTANT, "continue", sandbox_id, code)).endswith(
            " 3775800000.00\n(17, '2026-05')\n"
        )
        assert sandbox_id in interpreter.paused()
    finally:
        interpreter.api.delete(f"/sandboxes/{sandbox_id}")


def test_assistant_passes_on_a_refusal_and_draws_nothing(run, tmp_path):
    (tmp_path / "bad.csv").write_text("date;amount\n31.02.2026;1,50\n01.03.2026;1,50\n")
    result = run(ASSISTANT, "start", "bad.csv", "--date-format=%d.%m.%Y", "--decimal-comma")
    assert complaint(result) == "line 2: '31.02.2026' is not a date in the form %d.%m.%Y"
    assert not (tmp_path / "monthly.png").exists()


@pytest.fixture(scope="module")
def read_export(interpreter):
    """Gives a file to the assistant's reader, all in one sandbox."""
    with Sandbox.create(**interpreter.options) as sandbox:
        sandbox.files.write("export.py", (EXAMPLES / "data_assistant/export.py").read_bytes())

        def read(content, encoding="utf-8-sig", date_format=None, decimal_comma=False):
            sandbox.files.write("a.csv", content)
            return sandbox.run_code(
                "import export\n"
                f"rows, unit = export.read('a.csv', *{(encoding, date_format, decimal_comma)})\n"
                "[unit, *zip(map(str, rows.date), rows.amount)]"
            )

        yield read


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "the file is empty"),
        ("date,amount\r\n,\r\n", "the file has a header but no sales"),
        ("date,total\n2026-01-01,1\n", "the file has no amount column"),
        ("2026-01-01,1\n", "the file has no date or amount column"),
        ("date,amount,Amount\n2026-01-01,1,2\n", "the file has more than one amount column"),
        ("date,amount\n2026-02-30,1\n", "line 2: '2026-02-30' is not a date"),
        ("title\ndate,amount\n\n01/02/2026,1\n", "line 4: '01/02/2026' needs --date-format"),
        ("date,amount\n2026-01-01,1.234\n", "line 2: '1.234' is not an amount"),
        ("date,amount\n2026-01-01,12€50\n", "line 2: '12€50' is not an amount"),
        ("date;amount\n2026-01-01;12,50\n", "pass --decimal-comma"),
        ("date,amount\n2026-01-01,1,200.00\n", "line 2: it has 3 fields, and the header has 2"),
        ('date,amount\n2026-01-01,"1\n', "line 2: unexpected end of data"),
        ("date,amount\n2026-01-01,€1\n2026-01-02,$1\n", "currencies: EUR (line 2), $ (line 3)"),
        ("date,amount,currency\n2026-01-01,£1,USD\n", "currencies: GBP (line 2), USD (line 2)"),
        ("date,amount,currency\n2026-01-01,1,\n", "line 2: it has no currency"),
        (b"date,amount\n2026-01-01,\x801\n", "the file is not utf-8 text"),
    ],
)
def test_assistant_names_what_it_would_have_to_guess(read_export, content, cause):
    error = read_export(content).error
    assert error.name == "BadExport"
    assert cause in error.value


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('\ufeffDate,Amount\r\n2026-02-01,"(€1,234.50)"\r\n'.encode(), {}),
        (
            "date\tamount\r\n1-Feb-2026 2:05 PM\t-1234.5 EUR\r\n".encode("utf-16"),
            {"encoding": "utf-16"},
        ),
        (
            "sep=;\r\ndate;amount\r\n01.02.2026 14:05;-1.234,50 €\r\n".encode("cp1252"),
            {"encoding": "cp1252", "date_format": "%d.%m.%Y", "decimal_comma": True},
        ),
    ],
)
def test_assistant_reads_files_as_excel_saves_them(read_export, content, options):
    assert read_export(content, **options).results[0].json == ["EUR", ["2026-02-01", -1234.5]]


def test_agent_shows_the_one_fix_that_passes(run):
    lines = output(run(AGENT)).splitlines()
    verdicts = sorted(line.split(":")[0] for line in lines if ": sed " in line)
    assert verdicts == ["failed", "failed", "passed"]
    assert lines[-2:] == [
        "-    return items // per_page",
        "+    return (items + per_page - 1) // per_page",
    ]


def test_agent_says_when_no_fix_works(run):
    result = run(AGENT, "--fix=sleep 60", "--fix=exit 3", "--test=false", "--timeout=1")
    assert complaint(result) == "No fix made the tests pass."
    assert "no result after 1 s" in result.stdout
    assert "exit status 3" in result.stdout


def test_agent_says_when_it_cannot_clone(run):
    assert "'/nowhere' does not exist" in complaint(run(AGENT, "/nowhere"))


class Model(BaseHTTPRequestHandler):
    """Answers with the server's `script`, and then with an error."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request))
        script = self.server.script
        self.send_response(200 if script else 429)
        self.end_headers()
        reply = {"choices": [{"message": script.pop(0)}]} if script else "slow down"
        self.wfile.write(json.dumps(reply).encode())


@pytest.fixture
def model():
    with HTTPServer(("127.0.0.1", 0), Model) as server:
        server.script, server.seen = [], []
        url = f"http://127.0.0.1:{server.server_port}/v1"
        server.variables = {"MODEL_URL": url, "MODEL_NAME": "scripted", "MODEL_KEY": "key"}
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def calling(**arguments):
    calls = [
        {"id": name, "type": "function", "function": {"name": "run_python", "arguments": text}}
        for name, text in arguments.items()
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def cell(code):
    return json.dumps({"code": code})


def test_loop_gives_the_model_results_figures_and_its_own_mistakes(run, model, tmp_path):
    model.script += [
        calling(error=cell("n = 6; n / 0"), broken="{"),
        calling(value=cell("n * 7"), long=cell("print('x' * 50_000)")),
        calling(figure=cell("import matplotlib.pyplot as plt; plt.plot([n]); plt.show()")),
        {"role": "assistant", "content": "It is 42."},
    ]
    assert output(run(LOOP, "What is 6 times 7?", **model.variables)) == "It is 42.\n"

    path, authorization, request = model.seen[-1]
    assert (path, authorization) == ("/v1/chat/completions", "Bearer key")
    assert request["model"] == "scripted"
    told = {m["tool_call_id"]: m["content"] for m in request["messages"] if m["role"] == "tool"}
    assert "ZeroDivisionError" in told["error"]
    assert "The only tool is run_python" in told["broken"]
    assert told["value"] == "42"
    assert told["long"].startswith("[cut] ")
    (figure,) = tmp_path.glob("*.png")
    assert figure.name in told["figure"]
    assert figure.read_bytes().startswith(PNG)


def test_loop_passes_on_the_models_refusal(run, model):
    assert complaint(run(LOOP, "Hello", **model.variables)).endswith('answered 429: "slow down"')


def test_loop_has_no_default_model(run):
    assert complaint(run(LOOP, "Hello")).startswith("set MODEL_URL and MODEL_NAME")
