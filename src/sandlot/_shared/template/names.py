"""Templates' names on their way into a URL, and what to say when one is refused."""

from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot.exceptions import TemplateNotFoundException

HINTS = {
    "no_space": "`sandlot df` shows what uses the server's disk.",
    "permission_denied": "Build one of your own from it, under another name.",
    "template_not_found": "Check the name, and any tag.",
}


def segment(call: Call, name: str) -> str:
    if not isinstance(name, str):
        raise call.invalid(f"a template is given by its name or id, not a {type(name).__name__}")
    if not (name.strip(".") and name.isprintable()):  # which would be another route
        raise call.error(TemplateNotFoundException, f"template {name!r} was not found")
    return http.segment(name)


def untagged(call: Call, name: str) -> str:
    found = segment(call, name)
    if ":" in name:
        raise call.invalid(f"{name!r} has a tag, but this is about the whole template")
    return found
