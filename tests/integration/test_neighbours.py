"""One guest or one client cannot take the server's memory, descriptors or attention."""

import base64
import json
import socket
from pathlib import Path

from tests.harness import eventually


def request_head(server, sandbox, route, **extra):
    headers = server.envd_headers(sandbox.sandbox_id) | {"Host": "localhost"}
    headers |= {name.replace("_", "-"): value for name, value in extra.items()}
    lines = [f"POST {route} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()


def test_enormous_account_names_do_not_multiply_into_a_listing(sandbox):
    rename = (
        "import sys; print('g' * 200_000 + ':x:1000:'); sys.stdout.write(open('/etc/group').read())"
    )
    sandbox.commands.run(f'python -c "{rename}" > group && sudo cp group /etc/group')
    assert {entry.group for entry in sandbox.files.list("/home/user")} == {"user"}


def test_an_abandoned_input_stream_lets_go_of_the_agent(server, sandbox):
    deaf = sandbox.commands.run("sleep 100", background=True, stdin=True)
    held = Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}/fd")
    before = len(list(held.iterdir()))
    data = base64.b64encode(bytes(100_000)).decode()
    messages = [{"start": {"process": {"pid": deaf.pid}}}, {"data": {"input": {"stdin": data}}}]
    frames = b"".join(len(m).to_bytes(5) + m for m in (json.dumps(m).encode() for m in messages))
    route, kind = "/process.Process/StreamInput", "application/connect+json"

    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            request_head(server, sandbox, route, Content_Type=kind, Content_Length=10**6) + frames
        )
        eventually(lambda: len(list(held.iterdir())) == before + 1)
    eventually(lambda: len(list(held.iterdir())) == before)
