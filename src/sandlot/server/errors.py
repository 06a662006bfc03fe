"""Why a request fails. `api.errors` gives each its HTTP status and Connect code."""


class SandlotError(Exception):
    """The message is shown to the caller."""


class InvalidArgument(SandlotError):
    pass


class Unsupported(SandlotError):
    """A part of E2B's API that Sandlot does not provide."""


class TooLarge(SandlotError):
    pass


class Unauthenticated(SandlotError):
    pass


class PermissionDenied(SandlotError):
    pass


class AdminRequired(PermissionDenied):
    pass


class AddressNotAllowed(PermissionDenied):
    """A caller would have the server dial a private address that `caller_allow` lacks."""


class NotFound(SandlotError):
    pass


class TeamNotFound(NotFound):
    pass


class AlreadyExists(SandlotError):
    pass


class IdempotencyMismatch(SandlotError):
    """An idempotency key was used again for a different request."""


class WrongState(SandlotError):
    """The request is well formed, but its subject cannot do that now."""


class AlreadyPaused(WrongState):
    pass


class NotRunning(WrongState):
    """The sandbox is paused."""


class NotFoundRunning(NotFound):
    """The sandbox is paused, where E2B's clients expect to be told that it is not there."""


class RestoreFailed(WrongState):
    """Saved memory did not come back. It is still there."""


class CommandFailed(WrongState):
    """One that the server ran for a caller: a build's step, or a template's start command."""


class TemplateBuilding(WrongState):
    """One of the server's own, on its first use."""


class LimitReached(SandlotError):
    """Trying again may work once something else has ended."""


class QuotaReached(LimitReached):
    """The limit is a team's."""


class RateLimited(LimitReached):
    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(f"{message}; try again in {retry_after} s")
        self.retry_after = retry_after


class DiskFull(SandlotError):
    pass


class DeadlineExceeded(SandlotError):
    pass


class DataLost(SandlotError):
    """A listener fell further behind than the log that it was reading."""


class SandboxUnreachable(SandlotError):
    pass


class SandboxGone(SandboxUnreachable):
    def __init__(self, sandbox_id: str, reason: str | None) -> None:
        # E2B's clients, and programs written for them, match on these words.
        super().__init__(
            f"sandbox {sandbox_id} was not found: the sandbox was killed or reached its end of life"
            + (f" ({reason})" if reason else "")
        )


class SandboxPaused(SandboxUnreachable):
    def __init__(self, sandbox_id: str) -> None:
        super().__init__(
            f"sandbox {sandbox_id} was not found among the running ones: it is paused, and "
            "connecting to it resumes it"
        )


class Unavailable(SandlotError):
    """The host failed the server."""


class GuestUnresponsive(Unavailable):
    pass


class Interrupted(Unavailable):
    """A call was cut so that its sandbox could be paused or copied. It can be made again."""


class Moving(Interrupted):
    def __init__(self, sandbox_id: str) -> None:
        super().__init__(f"sandbox {sandbox_id} is being moved to another node; try again")
