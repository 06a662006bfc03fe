"""Why a build failed, as an exception."""

import re
from collections.abc import Sequence

from sandlot._shared.call import Call
from sandlot._shared.template.info import BuildStatusReason
from sandlot._shared.template.recipe import Dockerfile
from sandlot._shared.text import printable
from sandlot.exceptions import BuildException, DockerfileSyntaxError

_TAIL = 20
_QUOTED_OUTPUT = "\n  | "  # for E2B's clients, which show only the message
_KEPT = "Any earlier version of the template stays in use."


def failure(call: Call, reason: BuildStatusReason | None, origins: Sequence[str]) -> BuildException:
    """`origins` say where each numbered step was written."""
    reason = reason or BuildStatusReason("the build failed")
    origin = {str(number): each for number, each in enumerate(origins, 1)}.get(reason.step or "")
    hint = f"The step comes from {origin}. {_KEPT}" if origin else _KEPT
    message = printable(reason.message.partition(_QUOTED_OUTPUT)[0])
    error = call.error(BuildException, message, code="build_failed", hint=hint)
    error.step = reason.step
    error.output = [each._shown() for each in reason.log_entries if each.kind == "output"][-_TAIL:]
    return error


def unprepared(call: Call, reason: BuildStatusReason | None, name: str) -> BuildException:
    """For a ready-made template, whose steps the caller did not write."""
    error = failure(call, reason, ())
    error.args = (f"the template {name} could not be built: {error.message}",)
    error.hint = f"`sandlot template logs {name}` shows the whole log."
    return error


def bad_dockerfile(call: Call, dockerfile: Dockerfile, message: str) -> DockerfileSyntaxError:
    located = re.match(r"Dockerfile (line ([0-9]+).*)", message, re.DOTALL)
    if dockerfile.path:
        message = f"{dockerfile.path}, {located[1]}" if located else f"{dockerfile.path}: {message}"
    error = call.error(DockerfileSyntaxError, message, status_code=400)
    error.line = int(located[2]) if located else None
    return error
