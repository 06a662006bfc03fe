"""A recipe as the request that starts its build, and the uploads that must come before."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sandlot._shared.template import patterns
from sandlot._shared.template.context import Selection, ignored_in
from sandlot._shared.template.payload import Bundle, Payload, WholeFile
from sandlot._shared.template.recipe import (
    Dockerfile,
    Image,
    ImageArchive,
    OtherTemplate,
    Recipe,
    Step,
)
from sandlot.exceptions import FileUploadException


@contextmanager
def reading_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot read {error.filename}: {error.strerror}" if error.filename else str(error)
        hint = "Make it readable and leave it unchanged, or add it to .dockerignore."
        raise FileUploadException(cause, hint=hint) from error


class Plan:
    """Making one reads every file. `sources` are the paths that a Dockerfile can use."""

    def __init__(self, recipe: Recipe, sources: Sequence[str]) -> None:
        self._recipe = recipe
        self.uploads: list[Payload] = []
        with reading_files():
            fields = {
                **self._base(sources),
                "fromImageRegistry": recipe.registry,
                "force": recipe.force,
                "steps": [*map(self._step, recipe.steps)],
                "startCmd": recipe.start,
                "readyCmd": recipe.ready,
            }
        self.request = {name: value for name, value in fields.items() if value is not None}

    def _upload(self, payload: Payload) -> dict[str, object]:
        self.uploads.append(payload)
        return {"filesHash": payload.hash}

    def _base(self, sources: Sequence[str]) -> dict[str, object]:
        match base := self._recipe.base:
            case Image(reference):
                return {"fromImage": reference}
            case OtherTemplate(name):
                return {"fromTemplate": name}
            case ImageArchive(path, image, as_is):
                fields = self._upload(WholeFile(path)) | {"asIs": as_is}
                return {"fromArchive": fields | ({"image": image} if image else {})}
            case Dockerfile():
                context = self._context(base, sources) if sources else {}
                return {"fromDockerfile": base.fields() | context}

    def _context(self, dockerfile: Dockerfile, sources: Sequence[str]) -> dict[str, object]:
        root = self._recipe.context
        ignored = ignored_in(root, dockerfile.path, self._recipe.ignore)
        selection = Selection(root, ignored, "confine")
        for source in sources:
            selection.add(patterns.of_dockerfile(source))
        return self._upload(Bundle("the context", selection))

    def _step(self, step: Step) -> dict[str, object]:
        fields: dict[str, object] = {"type": step.type, "args": step.args, "force": step.force}
        if step.type != "COPY":
            return fields
        root, source = self._recipe.context, step.args[0]
        ignored = ignored_in(root, None, self._recipe.ignore)
        selection = Selection(root, ignored, "resolve" if step.resolve_symlinks else "keep")
        selection.add(patterns.of_builder(source))
        is_all = posixpath.normpath(source) == "."
        if not (selection.entries or is_all):
            raise FileUploadException(
                f"{step.origin}: nothing in {root} matches {source!r}",
                hint="Check the path, and that .dockerignore does not leave it out.",
            )
        label = "the context" if is_all else source
        return fields | self._upload(Bundle(label, selection, step.gzip, step.force_upload))
