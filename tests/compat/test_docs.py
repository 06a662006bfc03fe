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

PACKAGE = harness.REPO / "sdk-js"
PAGES = [harness.REPO / "README.md", PACKAGE / "README.md", *sorted(harness.REPO.glob("docs/*.md"))]
ONE_LANGUAGE = ("python-sdk.md", "typescript-sdk.md")
RUN_ELSEWHERE = ("scripts/quickstart\n", "scripts/test\n")  # by test_quickstart.py, and by CI
EXAMPLES = {
    "checkpoint_and_retry.py": "careless: failed, so rolling back\ncareful: passed",
    "fan_out.py": "wrong: failed: AssertionError: not 2.5\nendless: ran out of time\nright: passed",
    "monthly_sales.py": "510.75",
    "prepared_service.py": "sandbox 1 counts [1, 2]\nsandbox 2 counts [1, 2]",
}


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in fenced} <= {"python", "ts", "sh", "toml", ""}
    return [text for kind, text in fenced if kind == language and text not in RUN_ELSEWHERE]


def name_of(page):
    return "sdk-js" if page.parent == PACKAGE else page.name


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def each_block(language):
    return [
        pytest.param(text, id=f"{name_of(page)}-{number}")
        for page in PAGES
        for number, text in enumerate(blocks(page, language), 1)
    ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("docs") / f"data-{uuid.uuid4().hex[:8]}"
    options = {"pool_size": 1, "grpc_port": 0, "caller_allow": "127.0.0.1"}  # for a webhook
    with harness.running_server(data_dir, seed(), **options) as server:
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


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """A project with the built package, in which one tsc has checked and compiled every page."""
    project = tmp_path_factory.mktemp("typescript")
    (project / "node_modules").mkdir()
    (project / "node_modules/sandlot").symlink_to(PACKAGE)
    (project / "node_modules/@types").symlink_to(PACKAGE / "node_modules/@types")
    programs = {f"{name_of(page)}.mts": blocks(page, "ts") for page in pages_with("ts")}
    for name, texts in programs.items():
        (project / name).write_text("\n".join(texts))
    options = "--strict --skipLibCheck --module nodenext --target es2022 --types node"
    installs.run(PACKAGE / "node_modules/.bin/tsc", *options.split(), *programs, cwd=project)
    return project


@pytest.mark.parametrize("page", pages_with("python"), ids=name_of)
def test_a_pages_python_runs_and_type_checks(run, page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    assert run(sys.executable, "-W", "error", "page.py")
    run(sys.executable, "-m", "mypy", "--strict", f"--cache-dir={harness.CACHE}/mypy", "page.py")


@pytest.mark.parametrize("page", pages_with("ts"), ids=name_of)
def test_a_pages_typescript_type_checks_and_runs(run, page, compiled):
    assert run("node", compiled / f"{name_of(page)}.mjs")


def test_what_a_page_shows_in_python_it_shows_in_typescript():
    pages = [page for page in pages_with("python") if page.name not in ONE_LANGUAGE]
    lacking = [page for page in pages if len(blocks(page, "ts")) < len(blocks(page, "python"))]
    assert lacking == []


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


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_between_pages_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
