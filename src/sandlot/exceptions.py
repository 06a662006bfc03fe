"""What the SDK raises: E2B's hierarchy, under one root."""

from collections.abc import Sequence
from typing import Any

from sandlot._shared.results import CommandResult, OutputT


class SandlotException(Exception):
    """The root of every error that the SDK raises.

    Attributes:
        message: What went wrong.
        code: A stable name for the kind of failure, such as `not_found`.
        operation: The call that failed, such as `files.read`.
        sandbox_id: The sandbox that it was about, if any.
        hint: What to do about it.
        status_code: The HTTP status, if the failure came as one.
    """

    code = "unknown"
    hint = "If this goes on, see the server's log."
    status_code: int | None = None

    def __init__(
        self,
        *args: object,
        code: str | None = None,
        operation: str | None = None,
        sandbox_id: str | None = None,
        hint: str | None = None,
        status_code: int | None = None,
    ) -> None:
        super().__init__(*args)
        self.code = code or self.code
        self.operation = operation
        self.sandbox_id = sandbox_id
        self.hint = hint or self.hint
        self.status_code = status_code or self.status_code

    @property
    def message(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}"


class SandboxException(SandlotException):
    """A call to a sandbox, or about one, failed."""


class ConfigurationException(SandboxException):
    """No server is configured, or the local one is not running and could not be started."""

    code = "configuration"
    hint = "Set SANDLOT_URL and SANDLOT_API_KEY, or run `sandlot auth login`."


class InvalidArgumentException(SandboxException):
    """The request can never succeed as it is."""

    code = "invalid_argument"
    hint = "Correct the argument that is named above."


class UnsupportedException(InvalidArgumentException):
    """A part of E2B's API that Sandlot does not provide."""

    code = "unsupported"
    hint = "docs/compatibility.md lists what Sandlot provides."


class TimeoutException(SandboxException):
    """A command, stream or request ran out of time."""

    code = "deadline_exceeded"
    hint = "Pass a larger `timeout`, or 0 for none."


class SandboxNotRunningException(TimeoutException):
    """The sandbox was killed, reached its timeout or died; or `code` is `sandbox_paused`."""

    code = "sandbox_not_running"
    hint = "Create a new sandbox. To keep one longer, pass `timeout` or call `set_timeout`."


class SandboxUnreachableException(TimeoutException):
    """The server, or the sandbox behind it, did not answer. The sandbox may still be running."""

    code = "unreachable"
    hint = "Check that the server is running and that its URL is right."


class NotFoundException(SandboxException):
    code = "not_found"
    hint = "It may have ended or been removed. `commands.list()` shows the running commands."


class FileNotFoundException(NotFoundException):
    code = "file_not_found"
    hint = "A relative path starts at the user's home folder."


class SandboxNotFoundException(NotFoundException):
    code = "sandbox_not_found"
    hint = "It may have ended. `sandlot sandbox list` shows those that exist."


class VolumeNotFoundException(NotFoundException):
    code = "volume_not_found"
    hint = "`sandlot volume list` shows those that exist."


class VolumePathNotFoundException(NotFoundException):
    code = "volume_path_not_found"
    hint = "A path starts at the volume's root, not at where a sandbox mounts it."


class NotEnoughSpaceException(SandboxException):
    code = "no_space"
    hint = "Remove some files, or raise the server's `disk_mb` for new sandboxes."


class RateLimitException(SandboxException):
    """The host, the team or the sandbox is at a limit. The call may work later.

    A team's limits have the codes `team_limit` and `rate_limited`.
    """

    code = "resource_exhausted"
    hint = "End what is no longer needed and try again, or raise the limit on the server."


class TemplateException(SandboxException):
    code = "template"


class TemplateNotFoundException(TemplateException):
    code = "template_not_found"
    hint = "Check the template's name. The default is `base`."


class BuildException(SandlotException):
    """A template's build was refused or failed. The template's earlier version stays in use.

    Attributes:
        step: If it began: `base`, a step's number, or `finalize`.
        output: The last lines of that step's output.
    """

    code = "build"
    step: str | None = None
    output: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n".join([self.message, *(f"  | {line}" for line in self.output), self.hint])


class FileUploadException(BuildException):
    """The files for a build could not be found, read or sent."""

    code = "file_upload"


class DockerfileSyntaxError(BuildException, ValueError):
    """A Dockerfile is wrong, or uses what is not supported. `line` says where, if it is known."""

    code = "invalid_dockerfile"
    hint = "Correct the Dockerfile. docs/templates.md lists what is supported."
    line: int | None = None


class GuestUnresponsiveException(SandboxException):
    """E2B raises this when it cannot resume a sandbox. It is here for programs that catch it."""

    code = "sandbox_snapshot_guest_agent_unresponsive"


class GitUpstreamException(SandboxException):
    code = "git_upstream"
    hint = "Name the `remote` and `branch`, or push once with `set_upstream=True`."


class SecretException(SandlotException):
    """A call about a secret was refused. `code` says why: `invalid_argument`, `already_exists`."""

    code = "secret"


class SecretNotFoundException(SecretException):
    code = "secret_not_found"
    hint = "`sandlot secret list` shows those that exist."


class VolumeException(SandlotException):
    """A call about a volume was refused. `code` says why: `already_exists`, `no_space`."""

    code = "volume"


class TeamNotFoundException(SandlotException):
    """From a call about that team, or from any whose option `team` names it."""

    code = "team_not_found"
    hint = "`sandlot team list` shows those that exist. If it is SANDLOT_TEAM's, unset that."


class ServiceBusyException(SandlotException):
    """The server, or a proxy before it, cannot take the request now."""

    code = "unavailable"
    hint = "Try again in a moment, or pass more `retries`."
    status_code = 503


class AuthenticationException(SandlotException):
    code = "unauthenticated"
    hint = "Check the API key (`sandlot auth info`), and that any `user` exists in the sandbox."


class GitAuthException(AuthenticationException):
    code = "git_auth"
    hint = "Pass a `username`, and a token as `password`."


class CommandExitException(SandboxException, CommandResult[OutputT]):
    """A command ended with a status other than 0. This is also its result."""

    code = "command_failed"
    hint = "Its output is in this exception's `stdout` and `stderr`."
    __eq__ = Exception.__eq__
    __hash__ = Exception.__hash__

    def __init__(
        self, stderr: OutputT, stdout: OutputT, exit_code: int, error: str | None, **context: Any
    ) -> None:
        SandboxException.__init__(self, stderr, stdout, exit_code, error, **context)
        CommandResult.__init__(self, stderr, stdout, exit_code, error)

    @property
    def message(self) -> str:
        # Programs written for E2B match on its wording.
        message = f"Command exited with code {self.exit_code}"
        if self.error and self.error != f"exit status {self.exit_code}":
            message += f" ({self.error})"
        stderr = self.stderr
        text = stderr.decode(errors="replace") if isinstance(stderr, bytes) else stderr
        return f"{message} and error:\n{text}" if text else message

    def __str__(self) -> str:
        return self.message
