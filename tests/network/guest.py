"""What tests have a guest do."""

import shlex

from sandlot import CommandExitException
from tests.harness import eventually


def curl(sandbox, arguments):
    """What it printed, or its exit code."""
    try:
        return sandbox.commands.run(
            ["curl", "-sS", "--max-time", "10", *shlex.split(arguments)]
        ).stdout
    except CommandExitException as error:
        return error.exit_code


def python(sandbox, program, **options):
    result = sandbox.commands.run(["python", "-uc", f"import socket, ssl\n{program}"], **options)
    return result if options.get("background") else result.stdout.strip()


def dial(sandbox, host, port):
    """The first bytes that come, or the name of the error."""
    program = f"""
try: print(socket.create_connection({(host, port)!r}, 10).recv(6).decode())
except OSError as error: print(type(error).__name__)"""
    return python(sandbox, program)


def hold(sandbox, host, port, first=b""):
    """Opens a connection. Given a line, the command then says whether that is still open."""
    program = f"""
s = socket.create_connection({(host, port)!r}); s.sendall({first!r}); s.recv(999)
print("up"); input()
try: s.sendall({first or b"x"!r}); print("open" if s.recv(999) else "closed")
except ConnectionError: print("reset")"""
    handle = python(sandbox, program, background=True, stdin=True)
    assert next(iter(handle))[0].startswith("up")

    def state():
        handle.send_stdin("\n")
        return handle.wait().stdout.split()[-1]

    return state


def logged(sandbox, **wanted):
    """The newest entry of the egress log with these values, once its connection has closed."""

    def find():
        entries = [each for each in sandbox.get_egress_log() if not each.open]
        return [each for each in entries if all(getattr(each, k) == v for k, v in wanted.items())]

    return eventually(find, 5)[-1]
