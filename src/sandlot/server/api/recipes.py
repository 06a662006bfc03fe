"""The body that starts a build, and the recipe that it means."""

from typing import Annotated, Literal

from pydantic import Field

from sandlot.server.api.requests import Request
from sandlot.server.builds import e2b_steps, recipe
from sandlot.server.builds.dockerfile import plan
from sandlot.server.errors import InvalidArgument
from sandlot.server.images import credentials
from sandlot.server.images.reference import Reference
from sandlot.server.sandboxes import inputs

HASH = r"^[0-9a-f]{64}$"
Hash = Annotated[str, Field(pattern=HASH)]
_Name = Annotated[str, Field(max_length=1024)]


class Step(Request):
    type: str
    args: list[str] = Field([])
    filesHash: Hash | None = None
    force: bool | None = None
    forceUpload: bool | None = Field(None, description="The client's own affair.")
    resolveSymlinks: bool | None = Field(None, description="The client's own affair.")
    gzip: bool | None = Field(None, description="The client's own affair.")


class Dockerfile(Request):
    text: str
    args: dict[str, str] | None = None
    target: _Name | None = None
    filesHash: Hash | None = Field(None, description="A tar of the build's context.")

    async def plan(self) -> plan.Plan:
        return await plan.make(self.text, self.args or {}, self.target)


class Archive(Request):
    filesHash: Hash
    image: _Name | None = Field(None, description="Picks one, if the archive has several.")
    asIs: bool | None = Field(None, description="It is an exported template.")


class Basic(Request):
    type: Literal["registry"]
    username: str
    password: str

    def credentials(self) -> credentials.Credentials:
        return credentials.Basic(self.username, self.password)


class Aws(Request):
    type: Literal["aws"]
    awsAccessKeyId: str
    awsSecretAccessKey: str
    awsRegion: str

    def credentials(self) -> credentials.Credentials:
        return credentials.Aws(self.awsAccessKeyId, self.awsSecretAccessKey, self.awsRegion)


class Gcp(Request):
    type: Literal["gcp"]
    serviceAccountJson: str

    def credentials(self) -> credentials.Credentials:
        return credentials.Gcp(self.serviceAccountJson)


class Start(Request):
    fromImage: _Name | None = None
    fromTemplate: _Name | None = None
    fromDockerfile: Dockerfile | None = None
    fromArchive: Archive | None = None
    fromImageRegistry: Annotated[Basic | Aws | Gcp, Field(discriminator="type")] | None = None
    force: bool | None = None
    steps: list[Step] = Field([], max_length=e2b_steps.MAX_STEPS)
    startCmd: str | None = None
    readyCmd: str | None = None

    async def _base(
        self,
    ) -> Reference | recipe.FromTemplate | recipe.FromArchive | recipe.FromDockerfile:
        given = self.fromImage, self.fromTemplate, self.fromDockerfile, self.fromArchive
        if sum(map(bool, given)) != 1:
            raise InvalidArgument(
                "a build needs one of fromImage, fromTemplate, fromDockerfile and fromArchive"
            )
        if dockerfile := self.fromDockerfile:
            return recipe.FromDockerfile(await dockerfile.plan(), dockerfile.filesHash)
        if archive := self.fromArchive:
            return recipe.FromArchive(archive.filesHash, archive.image, bool(archive.asIs))
        base = self.fromTemplate or plan.outside(self.fromImage or "")
        return recipe.FromTemplate(base) if isinstance(base, str) else base

    async def recipe(self) -> recipe.Recipe:
        steps = tuple(
            recipe.Step(each.type.upper(), tuple(each.args), each.filesHash, bool(each.force))
            for each in self.steps
        )
        for number, step in enumerate(steps, 1):
            e2b_steps.check(number, step)
        for name in ("startCmd", "readyCmd", "fromTemplate"):
            inputs.check_text(getattr(self, name) or "", name, inputs.MAX_STRING)
        login = self.fromImageRegistry.credentials() if self.fromImageRegistry else None
        return recipe.Recipe(
            await self._base(), steps, self.startCmd, self.readyCmd, bool(self.force), login
        )
