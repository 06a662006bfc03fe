"""Commands that succeed once a template's service is up."""

import shlex

from sandlot._shared.template.arguments import whole, word

_SOCKET_TABLES = "/proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6"
_DAY_MS = 24 * 3600 * 1000


class ReadyCmd:
    """A shell command, which the build repeats until it succeeds."""

    def __init__(self, cmd: str) -> None:
        self._cmd = word(cmd, "a ready command")

    def get_cmd(self) -> str:
        """The command."""
        return self._cmd


def wait_for_port(port: int) -> ReadyCmd:
    """Ready once something listens on the TCP or UDP port."""
    # Few images have `ss` or `pgrep`. 0A is TCP's LISTEN, and 07 an unconnected UDP socket.
    number = whole(port, "port", 1, 65535)
    return ReadyCmd(f"grep -qsE ':{number:04X} 0+:0000 (0A|07)' {_SOCKET_TABLES}")


def wait_for_url(url: str, status_code: int = 200) -> ReadyCmd:
    """Ready once a GET is answered with that status. The template must have `curl`."""
    fetch = f"curl -s -o /dev/null -w '%{{http_code}}' --url {shlex.quote(word(url, 'url'))}"
    return ReadyCmd(f'[ "$({fetch})" = {whole(status_code, "status_code", 100, 599)} ]')


def wait_for_process(process_name: str) -> ReadyCmd:
    """Ready once a process's name matches, as for `pgrep`."""
    pattern = shlex.quote(word(process_name, "process_name"))
    return ReadyCmd(f"grep -qsE -e {pattern} /proc/[0-9]*/comm")


def wait_for_file(filename: str) -> ReadyCmd:
    """Ready once the file exists."""
    return ReadyCmd(f"[ -f {shlex.quote(word(filename, 'filename'))} ]")


def wait_for_timeout(timeout: int) -> ReadyCmd:
    """Ready after this many milliseconds, and at least a second."""
    return ReadyCmd(f"sleep {max(1, whole(timeout, 'timeout', 0, _DAY_MS) / 1000):g}")
