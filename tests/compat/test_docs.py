"""Every example in the README, docs/ and examples/ runs, and leaves no sandbox behind."""

import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from sandlot.server import settings
from tests import harness
from tests.compat import installs
from tests.interpreter.seed import seed

PAGES = [harness.REPO / "README.md", *sorted(harness.REPO.glob("docs/*.md"))]
RUN_ELSEWHERE = ("scripts/quickstart\n", "scripts/test\n")  # by test_quickstart.py, and by CI
EXAMPLES = {
    "checkpoint_and_retry.py": "careless: failed, so rolling back\ncareful: passed",
    "fan_out.py": "wrong: failed: AssertionError: not 2.5\nendless: ran out of time\nright: passed",
    "monthly_sales.py": "510.75",
    "prepared_service.py": "sandbox 1 counts [1, 2]\nsandbox 2 counts [1, 2]",
}


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in fenced} <= {"python", "sh", "toml", ""}
    return [text for kind, text in fenced if kind == language and text not in RUN_ELSEWHERE]


def each_block(language):
    return [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language), 1)
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("docs") / f"data-{uuid.uuid4().hex[:8]}"
    with harness.running_server(data_dir, seed(), pool_size=1, grpc_port=0) as server:
        yield server


@pytest.fixture
def run(server, tmp_path):
    """Runs a command in a stand-in for the checkout, with its environment active."""
    (tmp_path / ".venv").symlink_to(sys.prefix)
    (tmp_path / "spec").symlink_to(harness.REPO / "spec")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = harness.clean_environment() | server.env | {"PATH": path, "no_proxy": "*"}
    yield lambda *command: installs.run(
        *command, env=variables, cwd=tmp_path, stdin=subprocess.DEVNULL
    )
    assert server.running() == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_runs_and_type_checks(run, page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    assert run(sys.executable, "-W", "error", "page.py")
    run(sys.executable, "-m", "mypy", "--strict", f"--cache-dir={harness.CACHE}/mypy", "page.py")


@pytest.mark.parametrize("script", each_block("sh"))
def test_a_shell_example_runs(run, script):
    assert run("bash", "-e", "-c", script)


@pytest.mark.parametrize("text", each_block("toml"))
def test_a_settings_example_is_accepted(text, tmp_path):
    (tmp_path / "sandlot.toml").write_text(text)
    assert settings.load(tmp_path / "sandlot.toml") != settings.load(Path(os.devnull))


@pytest.mark.parametrize(
    "example", sorted(harness.REPO.glob("examples/*.py")), ids=lambda path: path.name
)
def test_an_example_prints_its_result(run, example):
    assert EXAMPLES[example.name] in run(sys.executable, example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
