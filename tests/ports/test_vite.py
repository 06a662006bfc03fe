"""A real dev server in a real browser. `npm install` needs the registry."""

import pytest

import sandlot
from tests.chromium import chromium
from tests.harness import eventually

VITE = "vite@6.4.6"  # the last series that runs on the base template's Node
PAGE = '<p id="word"></p><script type="module" src="/main.js"></script>'
MODULE = 'document.querySelector("#word").textContent = "%s"; import.meta.hot.accept();'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as send:
        yield send


@pytest.fixture(scope="module")
def packages(server):
    with sandlot.Sandbox.create() as sandbox:
        install = f"npm install --no-audit --no-fund --no-update-notifier {VITE}"
        sandbox.commands.run(f"{install} && tar cf packages.tar node_modules", timeout=150)
        return sandbox.files.read("packages.tar", "bytes")


@pytest.mark.parametrize("is_public", [True, False], ids=["public", "private"])
def test_vite_hot_reloads_without_a_page_load(browser, packages, is_public):
    def evaluate(script):
        return browser("execute/sync", script=f"return {script}", args=[])

    with sandlot.Sandbox.create(network={"allow_public_traffic": is_public}) as sandbox:
        sandbox.files.write("packages.tar", packages)
        sandbox.files.write("app/index.html", PAGE)
        sandbox.files.write("app/main.js", MODULE % "before")
        sandbox.commands.run(
            "tar xf packages.tar; node_modules/.bin/vite app &>log &"
            "until curl -s localhost:5173; do sleep 0.1; done"
        )
        clean = f"http://{sandbox.get_host(5173)}/"
        if not is_public:
            browser("url", url=clean)
            assert "ports are private" in evaluate("document.body.innerText")

        browser("url", url=sandbox.get_url(5173))
        eventually(lambda: evaluate("document.body.innerText") == "before")
        assert evaluate("[location.href, document.cookie]") == [clean, ""]
        evaluate("window.kept = true")

        def updated():  # a change is lost if it comes before the page's WebSocket is open
            sandbox.files.write("app/main.js", MODULE % "after")
            browser("execute/async", script="setTimeout(arguments[0], 300)", args=[])
            return evaluate("document.body.innerText") == "after"

        eventually(updated)
        assert evaluate("window.kept") is True
