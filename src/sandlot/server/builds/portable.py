"""A template as one file: an OCI archive, with what an image cannot say in a label."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from sandlot.server.builds.job import Job
from sandlot.server.builds.stage import USER, Stage
from sandlot.server.errors import InvalidArgument
from sandlot.server.layers import workers
from sandlot.server.model import Build, Service, Shape
from sandlot.server.sandboxes import inputs

_LABEL = "dev.sandlot.template"


@dataclass(frozen=True, slots=True)
class _Extras:
    version: Literal[1]
    shape: Shape
    service: Service | None


_JSON = TypeAdapter(_Extras)


async def write(build: Build, layers: list[Path], target: Path) -> None:
    config = {
        "Env": [f"{name}={value}" for name, value in build.env.items()],
        "User": build.user,
        "WorkingDir": build.workdir or "",
        "Labels": {_LABEL: _JSON.dump_json(_Extras(1, build.shape, build.service)).decode()},
    }
    await workers.run(
        workers.BUILDS,
        "export_a_template",
        name=build.template_name,
        config=config,
        layers=layers,
        target=workers.Output(target),
    )


def imported(job: Job, stage: Stage, config: Mapping[str, Any]) -> Stage:
    """The size that the importer asked for comes before the file's."""
    try:
        extras = _JSON.validate_json(config.get("Labels", {}).get(_LABEL, ""), strict=True)
    except ValidationError:
        raise InvalidArgument(
            "the file is not a template that this Sandlot can import; an image can be the base of "
            "a build instead"
        ) from None
    asked = {name: value for name, value in asdict(job.build.shape).items() if value is not None}
    job.build = replace(job.build, shape=replace(extras.shape, **asked))
    job.tools.check(job.build.shape)
    service, workdir = extras.service, config.get("WorkingDir") or None
    words = (*service.start, *service.ready, service.workdir or "") if service else ()
    for word in (*words, workdir or ""):
        inputs.check_text(word, "the template's command or folder", inputs.MAX_STRING)
    return replace(stage, user=config.get("User") or USER, workdir=workdir, service=service)
