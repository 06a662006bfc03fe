"""Builds through the server's own routes, and archives made by hand."""

import hashlib
import io
import tarfile
import uuid
from dataclasses import dataclass


@dataclass
class Build:
    server: object
    name: str
    template_id: str
    id: str

    @property
    def path(self):
        return f"/templates/{self.template_id}/builds/{self.id}"

    def follow(self, until=None):
        """To its end, or to the first line that holds `until`."""
        self.lines = []
        while True:
            query = {"logsOffset": len(self.lines), "wait": 10}
            reply = self.server.api.get(f"{self.path}/status", params=query).raise_for_status()
            self.status, self.reason = reply.json()["status"], reply.json().get("reason")
            self.lines += (new := reply.json()["logEntries"])
            if until and any(until in x["message"] for x in new if x["kind"] != "step"):
                return self
            if self.status in ("ready", "error") and not new:
                assert not until, self.log
                return self

    @property
    def log(self):
        return "\n".join(line["message"] for line in self.lines)

    def said(self, kind):
        return [line["message"] for line in self.lines if line["kind"] == kind]

    def succeed(self):
        assert self.follow().status == "ready", self.log
        return self

    def failure(self):
        assert self.follow().status == "error", self.log
        return self.reason["message"]

    def cancel(self):
        return self.server.api.post(f"/sandlot/v1{self.path}/cancel")


def request(server, name=None, **options):
    name = name or f"t{uuid.uuid4().hex[:10]}"
    reply = server.api.post("/v3/templates", json={"name": name, **options})
    assert reply.status_code == 202, reply.text
    return Build(server, name, reply.json()["templateID"], reply.json()["buildID"])


def start(server, *steps, name=None, shape=None, **body):
    """A step that is a string is a RUN as root. The base is `base` unless one is given."""
    if not any(key.startswith("from") for key in body):
        body["fromImage"] = "e2bdev/base"
    steps = [step("RUN", x, "root") if isinstance(x, str) else x for x in steps]
    build = request(server, name, **shape or {})
    reply = server.api.post(f"/v2{build.path}", json={"steps": steps, **body})
    assert reply.status_code == 202, reply.text
    return build


def build(server, *steps, **options):
    return start(server, *steps, **options).succeed()


def step(kind, *args, **more):
    return {"type": kind, "args": args, **more}


def upload(server, content):
    digest = hashlib.sha256(content).hexdigest()
    server.api.put(f"/sandlot/v1/uploads/{digest}", content=content).raise_for_status()
    return digest


def dockerfile(server, text, *members, **more):
    """The body for a Dockerfile, with a context of these members."""
    files = {"filesHash": upload(server, tar(*members))} if members else {}
    return {"fromDockerfile": {"text": text, **files, **more}}


def member(name, content=b"", kind=tarfile.REGTYPE, **fields):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, len(content)
    header.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(header, field, value)
    return header, content


def symlink(name, target):
    return member(name, kind=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, kind=tarfile.LNKTYPE, linkname=target)


def tar(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", encoding="utf-8") as archive:
        for header, content in members:
            archive.addfile(header, io.BytesIO(content))
    return buffer.getvalue()
