"""Prometheus's metrics, request ids and the server's log."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.operation.support import V1, local, ok, refused


def scrape(server):
    with server.client({"Authorization": f"Bearer {server.key}"}) as prometheus:
        text = prometheus.get("/metrics").raise_for_status().text
    samples = (x for family in text_string_to_metric_families(text) for x in family.samples)
    return {(x.name, *x.labels.values()): x.value for x in samples}


def test_metrics_count_sandboxes_limits_ends_and_requests(server, new_team):
    team = new_team(memoryMB=4096)
    before = scrape(server)
    running, paused, killed = (team.create(memoryMB=256) for _ in range(3))
    running.commands.run("true")
    running.get_metrics()
    paused.pause()
    killed.kill()
    after = scrape(server)

    def growth(*key):
        return after[key] - before.get(key, 0)

    assert after["sandlot_sandboxes", "running", team.name] == 1
    assert after["sandlot_sandboxes", "frozen", team.name] == 1
    assert 0 < after["sandlot_sandbox_memory_bytes", team.name] < 256 << 20
    assert after["sandlot_team_used", "memory_bytes", team.name] == 256 << 20
    assert after["sandlot_team_limit", "memory_bytes", team.name] == 4096 << 20
    assert after["sandlot_sandbox_ends_total", "killed", team.name] == 1
    assert after["sandlot_events_total", team.name, "sandbox.created"] == 3
    assert growth("sandlot_requests_total", "DELETE", "/sandboxes/{sandbox_id}", "204") == 1
    assert growth("sandlot_request_seconds_count", "POST", "/process.Process/Start") == 1
    assert after["process_open_fds",] > 0


def test_metrics_need_an_administrators_key(server, team):
    with server.client() as stranger:
        refused(stranger.get("/metrics"), 401, "API key")
    refused(team.api.get("/metrics"), 403, "administrator")


def test_no_request_can_add_a_series_of_its_own(server):
    def send(word):
        for path in (f"/{word}", f"/sandboxes/{word}", f"/process.Process/{word}"):
            server.api.get(path)
            server.api.request({"a": "LINK", "b": "PURGE"}[word], path)
        return scrape(server).keys()

    send("a")
    assert send("a") == send("b")


def test_the_json_log_has_a_line_for_each_request_with_no_credential(start_server):
    server = start_server(log_format="json", log_requests=True)
    sandbox = local(server).create()
    sandbox.files.write("/tmp/a", "a")
    url = sandbox.download_url("/tmp/a", use_signature_expiration=60)
    with server.client() as stranger:
        download = stranger.get("/files?" + url.partition("?")[2]).raise_for_status()
    odd = server.api.get("/a%0Ab", headers={"X-Request-Id": "not an id"})
    ok(server.api.get(f"{V1}/identity", headers={"X-Request-Id": "mine"}))

    text = server.log.read_text()
    lines = {each.get("request_id"): each for each in map(json.loads, text.splitlines())}
    wanted = {"level": "info", "team_id": "default", "key_id": "local", "status": 200}
    assert lines["mine"].items() >= (wanted | {"path": f"{V1}/identity"}).items()
    assert lines[download.headers["x-request-id"]]["path"] == "/files"
    assert lines[odd.headers["x-request-id"]]["path"] == "/a\\nb"
    assert any(each.get("sandbox_id") == sandbox.sandbox_id for each in lines.values())
    for credential in (server.key, sandbox._envd_access_token, "signature"):
        assert credential not in text
