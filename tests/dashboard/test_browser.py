import base64
import subprocess
import uuid

import pytest

import sandlot
from tests import harness
from tests.chromium import chromium
from tests.dashboard.page import ENTER, ESCAPE, SHIFT, TAB, Page
from tests.harness import eventually
from tests.operation.support import V1, ok, team_on

MARKUP = "<img src=x id=planted onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as send:
        send("window/rect", width=1400, height=900)
        yield send


@pytest.fixture
def page(browser, server, team):
    """Every test also shows that nothing failed, and that nothing came from elsewhere."""
    page = Page(browser, server.url)
    page.errors()
    yield page
    try:
        assert page.errors() == []
        assert {each[: len(server.url) + 1] for each in page.requests()} == {f"{server.url}/"}
        assert page.run("return document.cookie") == ""
    finally:
        page.run("sessionStorage.clear()")
        browser("url", url="about:blank")


@pytest.fixture
def team(server):
    with team_on(server, f"t{uuid.uuid4().hex[:8]}", transcripts=True) as team:
        yield team


def create(team, **options):
    return sandlot.Sandbox.create(api_key=team.key, **options)


def state(team, sandbox):
    return team.api.get(f"/sandboxes/{sandbox.sandbox_id}").json().get("state")


def test_a_key_signs_in_is_not_kept_and_signing_out_ends_the_session(page, server, team):
    page.go("sandboxes")
    page.fill("API key", f"e2b_wrong{ENTER}")
    page.sees("The API key is not valid")
    page.send("refresh")
    page.sign_in(team.key)
    page.sees("No sandboxes", team.name)
    stored = page.stored()
    assert team.key not in str(stored)
    page.send("refresh")
    page.sees("No sandboxes")

    page.click("Sign out")
    page.sees("API key")
    assert page.stored() == {}
    with server.client({"X-API-Key": stored["session"]}) as api:
        assert api.get(f"{V1}/identity").status_code == 401


def test_the_commands_link_signs_in_once_and_dies_with_its_key(page, server, team, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text('#!/bin/sh\necho "$1" >"$0.opened"\n')
    opener.chmod(0o755)
    variables = server.env | {"SANDLOT_API_KEY": team.key, "BROWSER": str(opener)}
    printed = subprocess.check_output(
        [*harness.SANDLOT, "dashboard"], env=harness.clean_environment() | variables, text=True
    )
    assert (tmp_path / "browser.opened").read_text() == printed
    assert team.key not in printed

    page.send("url", url=printed.strip())
    page.sees("No sandboxes", team.name)
    assert page.run("return location.hash") == "#/sandboxes"
    page.click("Sign out")
    page.sees("API key")
    page.send("url", url=printed.strip())
    page.sees("The link has been used")

    page.sign_in(team.key)
    ok(server.api.delete(f"{V1}/keys/{team.key_id}"))
    page.sees("The dashboard session has ended", "API key")


def test_the_terminal_outlives_a_pause_and_the_sandbox_is_forked_and_killed(page, team):
    sandbox = create(team)
    first = sandbox.sandbox_id
    page.sign_in(team.key)
    page.click(first)
    page.click("Terminal")
    page.prints("$")
    page.press(f"word=é$((6 * 7)); echo $word | tee typed{ENTER}")
    page.prints("é42")
    assert sandbox.files.read("typed") == "é42\n"
    rows = page.run("return document.querySelector('.xterm-rows').childElementCount")
    page.press(f"echo rows=$(stty size){ENTER}")
    page.prints(f"rows={rows} ")

    page.press(f"until [ -e go ]; do sleep 0.1; done; echo away$word | tee said{ENTER}")
    page.click("Files")
    page.sees("typed")
    sandbox.files.write("go", "")
    eventually(lambda: sandbox.files.exists("said"))
    page.click("Terminal")
    page.prints("awayé42")
    assert page.text(".xterm-rows").count("rows=$(stty size)") == 1

    page.click(f"Pause {first}")
    page.sees("This sandbox is paused")
    assert state(team, sandbox) == "paused"
    page.click(f"Resume {first}")
    page.prints("awayé42")
    page.run("document.querySelector('.xterm textarea').focus()")
    page.press(f"echo still$word; exit{ENTER}")
    page.prints("stillé42")
    page.click("New shell")
    page.press(f"echo new[$word]{ENTER}")
    page.prints("new[]")

    page.click(f"Fork {first}")
    page.click("Fork")
    page.sees("This is the fork of")
    [fork] = {each["sandboxID"] for each in ok(team.api.get("/v2/sandboxes"))} - {first}
    page.sees(fork, within="h1")
    assert sandlot.Sandbox.connect(fork, api_key=team.key).files.read("typed") == "é42\n"
    eventually(lambda: sandbox.commands.list() == [])  # leaving its page hung up on the shell

    page.click(f"Kill {fork}")
    page.click("Cancel")
    assert len(ok(team.api.get("/v2/sandboxes"))) == 2
    page.click(f"Kill {fork}")
    page.click("Kill")
    page.sees("killed", "Peak memory")
    assert [each["sandboxID"] for each in ok(team.api.get("/v2/sandboxes"))] == [first]


def test_the_keyboard_alone_signs_in_types_pauses_and_kills(page, team):
    sandbox = create(team)
    name = sandbox.sandbox_id
    page.go("sandboxes")
    page.sees("API key")
    page.press(team.key + ENTER)
    for control in (name, "Terminal"):
        page.tab_to(control)
        page.press(ENTER)
    page.prints("$")
    page.press(f"echo $((6 * 7))keys{ENTER}")
    page.prints("42keys")
    page.press(TAB, holding=SHIFT)
    assert page.focused() == "Transcript"
    page.press(f"{TAB}exit{ENTER}")
    page.tab_to("New shell")
    page.press(ENTER)
    page.sees("leaves the terminal")

    page.tab_to(f"Pause {name}", holding=SHIFT)
    page.press(ENTER)
    eventually(lambda: page.focused() == f"Resume {name}")
    page.tab_to(f"Kill {name}")
    page.press(ENTER)
    assert page.focused() == "Cancel"
    page.press(ESCAPE)
    eventually(lambda: page.focused() == f"Kill {name}")
    assert state(team, sandbox) == "paused"
    page.press(ENTER + TAB + ENTER)
    page.sees("killed")
    assert state(team, sandbox) is None


def test_a_team_is_made_to_require_microvms_and_is_let_off(browser, start_server):
    server = start_server(vm_emulation="true", vm_kernel="/absent.deb")
    page, requirement = (
        Page(browser, server.url),
        "Every new sandbox and build step runs in a microVM",
    )
    page.sign_in(server.env["SANDLOT_API_KEY"], "teams")
    for action, isolation in ((page.sees, "microvm"), (page.sees_no, "container")):
        page.click("Limits of default")
        page.click(requirement)
        page.click("Save")
        action("Requires microVMs")
        assert sandlot.Team.get_info("default", **server.options).isolation == isolation
    browser("url", url="about:blank")


def test_the_fleet_follows_changes_and_filters(page, team):
    page.sign_in(team.key)
    page.sees("No sandboxes")
    one, other = create(team, metadata={"job": "50% a&b"}), create(team, metadata={"job": "c"})
    page.sees(one.sandbox_id, other.sandbox_id)
    other.pause()
    page.sees("paused", within="table")
    page.fill("Metadata", "job=50% a&b")
    page.sees_no(other.sandbox_id)
    page.send("refresh")
    page.sees(one.sandbox_id)
    assert other.sandbox_id not in page.text()
    page.fill("State", "Paused")
    page.sees("No sandbox matches")

    one.kill()
    page.click("History")
    page.fill("Total by", "job")
    page.sees("50% a&b", within="[aria-label=Totals]")


def test_looking_neither_wakes_nor_prolongs_nor_enters_the_transcript(page, team):
    sandbox = create(team, lifecycle={"on_timeout": "pause", "auto_resume": True}, timeout=100)
    name = sandbox.sandbox_id
    tabs = {
        "Overview": "Memory",
        "Files": ".bashrc",
        "Processes": "PID",
        "Ports": "Nothing is listening",
        "Egress": "No connections",
        "Transcript": "Nothing was run",
    }
    before = sandbox.get_info().end_at
    page.sign_in(team.key, f"sandboxes/{name}")
    for tab, word in tabs.items():
        page.click(tab)
        page.sees(word)
    assert sandbox.get_info().end_at == before

    # With no events, the page goes on asking a sandbox that it takes to be running.
    page.cdp("Network.enable")
    page.cdp("Network.setBlockedURLs", urls=[f"*/sandboxes/{name}"])
    try:
        sandbox.pause()
        page.click("Processes")
        page.sees("it is paused")
    finally:
        page.cdp("Network.setBlockedURLs", urls=[])
    assert state(team, sandbox) == "paused"


@pytest.mark.parametrize("is_public", [True, False], ids=["public", "private"])
def test_a_listening_port_is_linked_and_its_process_is_stopped(page, server, team, is_public):
    sandbox = create(team, network={"allow_public_traffic": is_public})
    sandbox.files.write("index.html", "served by the guest")
    serving = sandbox.commands.run("exec python3 -m http.server -b ::1 8000", background=True)
    page.sign_in(team.key, f"sandboxes/{sandbox.sandbox_id}/ports")
    page.sees("8000", "[::1]", "Public" if is_public else "Signed link", within="table")
    link = page.run("return document.querySelector('table a').href")
    assert link.split("?")[0] == sandbox.get_url(8000).split("?")[0]
    page.send("url", url=link)
    page.sees("served by the guest")
    assert page.stored() == {}

    page.go(f"sandboxes/{sandbox.sandbox_id}/processes")
    page.sees("http.server")
    page.click(f"Stop process {serving.pid}")
    page.click("Stop")
    page.sees_no("http.server")
    assert sandbox.commands.list() == []


def test_names_metadata_output_and_files_stay_text(page, server, team, tmp_path):
    def shown_as_text():
        page.sees(MARKUP, within="main")
        assert page.run("return document.querySelectorAll('#planted, main img').length") == 0

    ok(server.api.post(f"{V1}/keys", json={"team": team.name, "name": MARKUP}))
    ok(team.api.post("/secrets", json={"name": "s", "value": "v", "metadata": {"a": MARKUP}}))
    built = sandlot.Template().from_template("base").run_cmd(f"echo '{MARKUP}'")
    template = sandlot.Template.build(built, "marked", api_key=team.key).template_id
    sandbox = create(team, metadata={MARKUP: MARKUP})
    sandbox.files.write(f"{MARKUP}.html", f"<script>alert(1)</script>{MARKUP}")
    sandbox.commands.run(f"exec -a '{MARKUP}' sleep 100", background=True)
    home = f"sandboxes/{sandbox.sandbox_id}"

    page.sign_in(team.key, "templates/base")
    page.sees("This build has no log")
    for target in ("sandboxes", "keys", "secrets", "events", f"templates/{template}", home):
        page.go(target)
        page.sees_no("Loading")
        shown_as_text()
    for tab in ("Processes", "Transcript", "Files"):
        page.click(tab)
        page.sees(MARKUP, within=f"[aria-label={tab}]")
        shown_as_text()
    page.click(f"{MARKUP}.html")
    page.sees("<script>alert(1)</script>", within="pre")
    page.cdp("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
    page.click(f"Download {MARKUP}.html")
    eventually(lambda: [x.read_text()[:8] for x in tmp_path.glob("*.html")] == ["<script>"])

    page.click("Terminal")
    page.prints("$")
    page.press(f"echo {base64.b64encode(MARKUP.encode()).decode()} | base64 -d{ENTER}")
    shown_as_text()
    sandbox.kill()
    page.sees("Peak memory")
    shown_as_text()
    page.click("History")
    shown_as_text()

    # Were a mistake ever made, the policy would still stop it.
    refusal = "try { document.body.innerHTML = '<b>' } catch (error) { return error.name }"
    assert page.run(refusal) == "TypeError"
    assert "TrustedHTML" in str(page.errors())


def test_a_failed_builds_reason_keeps_its_backticks(page, team):
    failing = sandlot.Template().from_template("base").run_cmd("test `echo a` = b")
    with pytest.raises(sandlot.BuildException):
        sandlot.Template.build(failing, "failing", api_key=team.key)
    page.sign_in(team.key, "templates")
    page.click(f"{team.name}/failing")
    page.sees("test `echo a` = b", within=".problem")


def test_links_lead_from_a_volume_to_a_sandbox_and_on_to_its_snapshot(page, team):
    volume = sandlot.Volume.create("shared", api_key=team.key)
    saved = create(team).create_snapshot("saved", mode="filesystem")
    sandbox = create(team, template=saved.snapshot_id, volume_mounts={"/v": volume})
    sandbox.pause()
    page.sign_in(team.key, "volumes")
    page.click("Usage of shared")
    page.click(sandbox.sandbox_id)
    page.sees("Frozen in memory")
    assert page.text("dialog[open]") == ""
    sandbox.pause(hibernate=True)  # which is no event
    page.sees("Saved to disk")
    page.click("saved")
    page.sees("it is a snapshot")
    assert page.text(".problem") == ""


def test_an_administrator_switches_team_and_manages_it(page, server, team):
    sandbox = create(team)
    page.sign_in(server.key, "teams")
    page.click(f"Limits of {team.name}")
    page.fill("Running sandboxes", f"3{ENTER}")
    page.sees("1 of 3")
    assert ok(team.api.get(f"{V1}/identity"))["team"]["limits"]["sandboxes"] == 3

    page.click("Sandboxes")
    page.sees("Running")
    assert sandbox.sandbox_id not in page.text()
    page.fill("Team", team.name[0])
    page.sees(sandbox.sandbox_id)

    page.click("Keys")
    page.click("New key")
    page.fill("Name", f"robot{ENTER}")
    page.sees("never shown again")
    key = page.run("return document.querySelector('dialog input[readonly]').value")
    page.click("Done")
    with server.client({"X-API-Key": key}) as api:
        assert ok(api.get(f"{V1}/identity"))["team"]["name"] == team.name
        page.click("Revoke robot")
        page.click("Revoke")
        page.sees_no("robot")
        assert api.get(f"{V1}/identity").status_code == 401

    for kind, field, value in (("volume", "Size in MiB", "64"), ("secret", "Value", "hush")):
        page.click(f"{kind.title()}s")
        page.click(f"New {kind}")
        page.fill("Name", "kept")
        page.fill(field, value + ENTER)
        page.sees("kept", within="table")
        assert [each["name"] for each in ok(team.api.get(f"/{kind}s"))] == ["kept"]
        page.click("Delete kept")
        page.click("Delete")
        page.sees(f"No {kind}s")


def test_a_busy_page_leaves_a_team_most_of_its_request_rate(page, server, team):
    team.limit(requestsPerMinute=20)
    page.sign_in(team.key, "events")
    page.sees("team.updated")
    before = len(page.requests())
    for number in range(8):  # each is an event, which a page with no limit would ask about
        team.limit(sandboxes=number)
        page.send("execute/async", script="setTimeout(arguments[0], 600)", args=[])
    assert len(page.requests()) - before <= 4


def test_the_terminal_says_so_when_the_server_lacks_xterm(page, team):
    page.cdp("Network.enable")
    page.cdp("Network.setBlockedURLs", urls=["*/xterm/*"])
    try:
        page.sign_in(team.key, f"sandboxes/{create(team).sandbox_id}/terminal")
        page.sees("scripts/install-xterm")
    finally:
        page.cdp("Network.setBlockedURLs", urls=[])


def test_the_page_follows_events_again_after_its_cursor_is_refused(page, team):
    page.sign_in(team.key)
    page.sees("No sandboxes")
    # The next cursor is put beyond the newest event, as a restored backup would leave it.
    page.run("""
        const real = fetch
        let stale
        window.statuses = []
        window.fetch = async (target, options) => {
          const url = new URL(target, location)
          const after = url.searchParams.get('after')
          if (after && after === (stale ??= after)) url.searchParams.set('after', 2 ** 40)
          const reply = await real(url, options)
          if (url.pathname.endsWith('/events/next')) statuses.push(reply.status)
          return reply
        }""")
    ok(team.api.post("/secrets", json={"name": "a", "value": "v"}))
    eventually(lambda: page.run("return statuses.slice(0, 2).join()") == "400,200")
    assert all("400" in str(each) for each in page.errors())
