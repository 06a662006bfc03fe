"""examples/monthly_sales.py."""

import subprocess
import sys

import pytest

from tests.compat import installs


def run_example(variables, *arguments):
    command = [sys.executable, installs.EXAMPLE, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def only_complaint(result):
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def test_example_totals_a_file_with_a_bom_and_crlf_then_removes_its_sandbox(server, tmp_path):
    path = tmp_path / "export.csv"
    rows = ["date,amount", "2026-02-01,0.10", "2025-12-31,7", "", "2026-02-28,0.20", ""]
    path.write_text("\r\n".join(rows), encoding="utf-8-sig")
    result = run_example(server.env, path)
    assert installs.totals_in(result.stdout) == [["2025-12", "7.00"], ["2026-02", "0.30"]]
    assert result.stdout.split()[2] not in server.running()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file or directory"),
        (b"", "it has no date or amount column"),
        (b"date,amount,who\n2026-01-01,1,Caf\xe9\n", "it is not UTF-8 text"),
        (b"date,amount\n2026-01-01,1\n2026-01-02,lots\n", "line 3: 'lots' is not an amount"),
        (b"date,amount\n2026-01-01,NaN\n", "line 2: 'NaN' is not an amount"),
        (b"date,amount\n2026-01-01,1,200.00\n", "line 2: there are more fields than columns"),
        (b"date,amount\n1/2/26,1\n", "line 2: Invalid isoformat string: '1/2/26'"),
        (b'date,amount\n2026-01-01,"1\n', "line 2: unexpected end of data"),
    ],
)
def test_example_names_why_it_cannot_read_a_file(server, tmp_path, content, cause):
    path = tmp_path / "sales.csv"
    if content is not None:
        path.write_bytes(content)
    assert only_complaint(run_example(server.env, path)) == f"cannot read {path}: {cause}"


@pytest.mark.parametrize(
    ("wrong", "fix"),
    [({"SANDLOT_API_KEY": "wrong"}, "API key"), ({"SANDLOT_URL": "http://127.0.0.1:1"}, "its URL")],
)
def test_example_says_when_it_cannot_use_the_server(server, wrong, fix):
    _, hint = run_example(server.env | wrong).stderr.splitlines()
    assert fix in hint


def test_example_differs_from_a_program_for_e2b_only_in_its_import(server, tmp_path):
    program = installs.EXAMPLE.read_text().replace("from sandlot import", "from e2b import")
    (tmp_path / "theirs.py").write_text(program)
    sales = installs.EXAMPLE.with_name("sales.csv")
    output = installs.run(sys.executable, tmp_path / "theirs.py", sales, env=server.env)
    assert "sandlot" not in program
    assert installs.totals_in(output) == installs.TOTALS
