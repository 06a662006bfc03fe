"""Why a build failed, as an exception."""

import re
from collections.abc import Sequence

from sandlot._shared.call import Call
from sandlot._shared.template.info import BuildStatusReason
from sandlot._shared.template.recipe import Dockerfile
from sandlot._shared.text import printable
from sandlot.exceptions import BuildException, DockerfileSyntaxError

_TAIL = 20
_KEPT = "Any earlier version of the template stays in use."


def failure(call: Call, reason: BuildStatusReason | None, origins: Sequence[str]) -> BuildException:
    """`origins` say where each numbered step was written."""
    reason = reason or BuildStatusReason("the build failed")
    origin = {str(number): each for number, each in enumerate(origins, 1)}.get(reason.step or "")
    hint = f"The step comes from {origin}. {_KEPT}" if origin else _KEPT
    error = call.error(BuildException, printable(reason.message), code="build_failed", hint=hint)
    error.step = reason.step
    error.output = [each._shown() for each in reason.log_entries if each.kind == "output"][-_TAIL:]
    return error


def bad_dockerfile(call: Call, dockerfile: Dockerfile, message: str) -> DockerfileSyntaxError:
    named = f"{dockerfile.path}: {message}" if dockerfile.path else message
    error = call.error(DockerfileSyntaxError, named, status_code=400)
    if found := re.search(r"\bline ([0-9]+)", message):
        error.line = int(found[1])
    return error
