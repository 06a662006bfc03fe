"""No request to the control plane gets a 500. SANDLOT_FUZZ_EXAMPLES asks for a longer run."""

import json
import os
from collections import Counter
from urllib.parse import quote, urlencode

import hypothesis
import pytest
import schemathesis

from tests.harness import REPO
from tests.operation.support import V1, ok
from tests.security import estate, routes
from tests.templates import building

DOCUMENT = json.loads((REPO / "spec/openapi.json").read_text())
ROUTES = [  # those that take something
    f"{method.upper()} {path}"
    for path, operations in DOCUMENT["paths"].items()
    for method, operation in operations.items()
    if operation.keys() & {"parameters", "requestBody"}
]
EXAMPLES = int(os.environ.get("SANDLOT_FUZZ_EXAMPLES", 0))
# Schemathesis sends only what can be encoded, and seldom a value at the edge of a C type.
TEXTS = "\ud800", "a\0b", "²", "9" * 5000, "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"
NUMBERS = -1, 2**31, 2**63, -(2**63) - 1, 10**400, float("nan")
GOOD = {
    "type": "RUN",
    "text": "FROM e2bdev/base\nRUN echo ",
    "filesHash": "0" * 64,
    "path": "/a",
    "url": estate.HOOK,
    "address": "127.0.0.1:9",
    "metadata": "a=b",
    "fromImage": "a.test/b",
}
_BASES = "fromImage", "fromDockerfile", "fromArchive"  # of which a build has one


class Target:
    """Supplies ids that exist, and undoes what a request did to them."""

    def __init__(self, server):
        self.team = estate.new_team(server, limits={"sandboxes": 4})
        self.it = estate.settle(self.team)
        self.api = server.client({"X-API-Key": server.key, "Sandlot-Team": self.team.name})
        self.spare_team = estate.new_team(server).name
        self.sandbox = self.it.sandbox
        self.statuses = Counter()

    def ids(self, route):
        it, starts = self.it, route.startswith("POST") and "{build_id}" in route
        if route.endswith("/resume"):
            self.api.post(f"/sandboxes/{self.sandbox}/pause")
        return dict.fromkeys(("template", "reference", "name"), it.template) | {
            "sandbox_id": self._ended() if "/history/" in route else self.sandbox,
            "build_id": building.request(self.team, it.template_name).id if starts else it.build,
            "files_hash": it.upload,
            "secret": it.secret,
            "volume": it.volume,
            "team": self.spare_team,
        }

    def _ended(self):
        if not (history := ok(self.api.get(f"{V1}/history"))):  # it has been pruned
            ok(self.api.delete(f"/sandboxes/{ok(self.team.try_create())['sandboxID']}"))
            return self._ended()
        return history[0]["sandboxID"]

    def check(self, route, reply, ids, request):
        self.statuses[route, reply.status_code] += 1
        log = self.team.server.log
        assert reply.status_code != 500, f"{request!a:.1000}\n{log.read_text()[-3000:]}"
        method, path = route.split()
        if method == "POST" and "build_id" in ids and "{build_id}" in path:
            build = f"/templates/{self.it.template}/builds/{ids['build_id']}"
            self.api.post(f"{V1}{build}/cancel")
            assert self.api.get(f"{build}/status").status_code != 500, f"{request!a:.1000}"
        if method != "GET" and (reply.status_code < 300 or path.endswith("/resume")):
            self._restore(path)

    def _restore(self, path):
        """Listing also shows whether what was stored can be sent back."""
        api, it = self.api, self.it
        for listing, field, kept in (
            ("/volumes", "volumeID", [it.volume]),
            ("/secrets", "secretID", [it.secret]),
            (f"{V1}/webhooks", "webhookID", []),
        ):
            if path.startswith(listing):
                for each in ok(api.get(listing)):
                    if each[field] not in kept:
                        ok(api.delete(f"{listing}/{each[field]}"))
        if "sandboxes" in path:
            for each in ok(api.get("/v2/sandboxes")):
                if each["sandboxID"] != self.sandbox:
                    ok(api.get(f"/sandboxes/{each['sandboxID']}"))
                    api.delete(f"/sandboxes/{each['sandboxID']}")
            if not api.post(f"/sandboxes/{self.sandbox}/connect", json={}).is_success:
                self.sandbox = ok(self.team.try_create(transcript=True))["sandboxID"]


@pytest.fixture(scope="module")
def target(seed, tmp_path_factory):
    with estate.cut_off_server(tmp_path_factory.mktemp("generated")) as server:
        assert ok(server.api.get(f"{V1}/openapi.json"))["paths"].keys() == DOCUMENT["paths"].keys()
        target = Target(server)
        try:
            yield target
            for listing in ("/templates", "/snapshots", f"{V1}/events", f"{V1}/history"):
                ok(target.api.get(listing))
        finally:
            estate.kill_all(target)
            totals = Counter()
            for (_, status), count in target.statuses.items():
                totals[status] += count
            print(f"\n{totals.total()} requests: {dict(sorted(totals.items()))}")


def _hostile(schema, name=None):
    """Values of that shape, each with one bad part."""
    if "$ref" in schema:
        yield from _hostile(DOCUMENT["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    for each in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _hostile(each, name)
    match schema.get("type"):
        case "string":
            yield from TEXTS
            yield from (GOOD[name] + each for each in TEXTS[:2] if name in GOOD)
        case "integer" | "number":
            yield from NUMBERS
        case "array":
            yield from ([each] for each in _hostile(schema["items"]))
        case "object":
            fields, others = schema.get("properties", {}), schema.get("additionalProperties")
            rest = {x: _plain(fields[x], x) for x in schema.get("required", ())}
            for key, field in fields.items():
                yield from (_Body(rest | {key: each}, key) for each in _hostile(field, key))
            yield from (_Body(rest | {text: "a"}, text) for text in TEXTS[:2])
            if isinstance(others, dict):
                yield from (_Body({"a.test": each}, "a.test") for each in _hostile(others))


class _Body(dict):
    def __init__(self, fields, bad):
        super().__init__(fields)
        self.bad = bad


def _plain(schema, name):
    by_type = {"boolean": True, "integer": 60, "array": ["a"]}
    return schema.get("const", by_type.get(schema.get("type"), GOOD.get(name, "a")))


@pytest.mark.parametrize("route", ROUTES)
def test_no_value_at_an_edge_breaks_a_request_that_is_otherwise_good(target, route):
    method, path = route.split()
    operation = DOCUMENT["paths"][path][method.lower()]
    good = next(x for x in routes.control(target.it, target.it) if x.route == route).options

    def send(where=None, query=None, body=None):
        ids = target.ids(route) | (where or {})
        ids = {x: quote(value, errors="surrogatepass") for x, value in ids.items()}
        query = urlencode(good.get("params", {}) | (query or {}), True, errors="surrogatepass")
        body = json.dumps(good.get("json", {}) | (body or {}))
        url, headers = f"{path.format(**ids)}?{query}", {"Content-Type": "application/json"}
        reply = target.api.request(method, url, content=body, headers=headers)
        target.check(route, reply, ids, (url, body))

    for parameter in operation.get("parameters", ()):
        for value in _hostile(parameter["schema"], parameter["name"]):
            if parameter["in"] != "header":
                send(
                    **{
                        "where" if parameter["in"] == "path" else "query": {
                            parameter["name"]: value
                        }
                    }
                )
    for content in operation.get("requestBody", {}).get("content", {}).values():
        for body in _hostile(content["schema"]):
            others = dict.fromkeys(["fromTemplate"]) if body.bad in _BASES else {}
            send(body=others | {body.bad: body[body.bad]})


@pytest.fixture(scope="module")
def schema():
    return schemathesis.openapi.from_dict(DOCUMENT)


@pytest.mark.timeout(180 + EXAMPLES)
@pytest.mark.parametrize("route", ROUTES)
def test_schemathesis_finds_no_500(target, schema, route):
    method, path = route.split()
    operation, statuses = schema[path][method], set()
    positive, negative = (operation.as_strategy(each) for each in schemathesis.GenerationMode)
    cases = positive | negative
    it = target.it
    in_bodies = {"templateID": it.template, "snapshotID": it.snapshot, "target": it.template}

    @hypothesis.settings(
        max_examples=EXAMPLES or 10,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, hypothesis.strategies.integers(0, 4))
    def run(case, die):
        ids = target.ids(route) if die < 4 and method != "DELETE" else {}
        case.path_parameters = {x: ids.get(x, v) for x, v in (case.path_parameters or {}).items()}
        if ids and isinstance(case.body, dict):
            case.body = {x: in_bodies.get(x, value) for x, value in case.body.items()}
        if "wait" in (case.query or {}) and _is_a_wait(case.query["wait"]):
            case.query["wait"] = 0.01
        reply = case.call(target.team.server.url, headers=dict(target.api.headers), timeout=60)
        statuses.add(reply.status_code)
        target.check(route, reply, ids, (reply.request.url, reply.request.body))

    run()
    is_a_clusters = path.endswith("/evacuate")  # one server has no node to name
    assert method == "DELETE" or is_a_clusters or statuses - {401, 404}


def _is_a_wait(value):
    try:
        return 0 < float(value) <= 30
    except (TypeError, ValueError, OverflowError):
        return False
