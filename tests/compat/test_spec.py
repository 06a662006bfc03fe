"""What spec/ says of the JSON routes is what the server does."""

import json

import jsonschema
import yaml

from tests import harness

SPEC = harness.REPO / "spec"
SCHEMAS = yaml.safe_load((SPEC / "content.openapi.yaml").read_text())["components"]["schemas"]


def conforming(name, values):
    for each in values:
        jsonschema.validate(each, SCHEMAS[name])
    return values


def test_the_exported_document_is_the_one_that_is_served(server):
    served = server.api.get("/sandlot/v1/openapi.json").json()
    assert served == json.loads((SPEC / "openapi.json").read_text())


def test_files_and_cells_are_as_described(server, sandbox):
    with server.envd(sandbox.sandbox_id) as envd:
        written = envd.post("/files", files={"file": ("a", "b")}, headers={"X-Metadata-A": "b"})
        assert len(conforming("Written", written.json())) == 1

        envd.headers["E2b-Sandbox-Port"] = "49999"
        [wanted] = conforming("NewContext", [{"cwd": "/tmp", "language": "python", "user": "user"}])
        [context] = conforming("Context", [envd.post("/contexts", json=wanted).json()])
        code = "import sys; print(1); print(2, file=sys.stderr); display([3]); 1 / 0"
        cell = {"code": code, "context_id": context["id"], "env_vars": {"A": "b"}}
        reply = envd.post("/execute", json=conforming("Cell", [cell])[0])
    lines = conforming("CellLine", [*map(json.loads, reply.text.splitlines())])
    kinds = {"stdout", "stderr", "result", "error", "number_of_executions", "end_of_execution"}
    assert {each["type"] for each in lines} >= kinds


def test_a_volumes_entries_are_as_described(server, create):
    server.api.post("/volumes", json={"name": "described"}).raise_for_status()
    with create(volume_mounts={"/v": "described"}) as sandbox:
        sandbox.commands.run("cd /v; mkdir a; touch b; ln -s b c; mkfifo d")
    entries = server.api.get("/volumecontent/described/dir", params={"path": "/"}).json()
    server.api.delete("/volumes/described").raise_for_status()
    kinds = [each["type"] for each in conforming("VolumeEntry", entries)]
    assert kinds == ["directory", "file", "symlink", "unknown"]
