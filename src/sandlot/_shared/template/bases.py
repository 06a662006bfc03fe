"""What a template starts from."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sandlot._shared import text
from sandlot._shared.template import dockerfile
from sandlot._shared.template.arguments import StrPath, caller, invalid, read_text, word, words
from sandlot._shared.template.builder import TemplateBuilder, TemplateClass, recipe_of
from sandlot._shared.template.plan import Plan
from sandlot._shared.template.recipe import (
    DEFAULT_IMAGE,
    Base,
    Dockerfile,
    Image,
    ImageArchive,
    OtherTemplate,
    Recipe,
)
from sandlot.exceptions import InvalidArgumentException


def _login(username: str | None, password: str | None) -> dict[str, str] | None:
    if username is None and password is None:
        return None
    if not (username and password):
        raise InvalidArgumentException("a registry needs both a username and a password")
    return {"type": "registry", "username": username, "password": password}


def _is_content(source: StrPath) -> bool:
    return isinstance(source, str) and bool(re.search(r"[\r\n]|^\ufeff?\s*from\s", source, re.I))


class TemplateBase:
    """Begins a template. Each `from_…` call returns a builder, which takes the steps.

    Args:
        file_context_path: The folder that files are copied from. By default, as in E2B, that of
            the calling program.
        file_ignore_patterns: What to leave out, after what its `.dockerignore` does.
    """

    def __init__(
        self,
        file_context_path: StrPath | None = None,
        file_ignore_patterns: Sequence[str] | None = None,
    ) -> None:
        self._context = Path(word(file_context_path, "the context")) if file_context_path else None
        self._beside_caller = Path(caller()[0]).absolute().parent
        patterns = file_ignore_patterns
        self._ignore = words(patterns, "an ignore pattern") if patterns else []
        self._force = False

    def _from(self, base: Base, registry: Mapping[str, str] | None = None) -> TemplateBuilder:
        context = (self._context or self._beside_caller).absolute()
        return TemplateBuilder(Recipe(base, context, self._ignore, self._force, registry))

    def skip_cache(self) -> Self:
        """Has the whole build done afresh."""
        self._force = True
        return self

    def from_image(
        self, image: str, username: str | None = None, password: str | None = None
    ) -> TemplateBuilder:
        """Starts from an image in any OCI registry, which the server pulls."""
        return self._from(Image(word(image, "image")), _login(username, password))

    def from_base_image(self) -> TemplateBuilder:
        """Starts from the server's `base`, which needs no registry."""
        return self.from_image(DEFAULT_IMAGE)

    def from_debian_image(self, variant: str = "stable") -> TemplateBuilder:
        """Starts from that tag of `debian`."""
        return self.from_image(f"debian:{variant}")

    def from_ubuntu_image(self, variant: str = "latest") -> TemplateBuilder:
        """Starts from that tag of `ubuntu`."""
        return self.from_image(f"ubuntu:{variant}")

    def from_fedora_image(self, variant: str = "44") -> TemplateBuilder:
        """Starts from that tag of `fedora`."""
        return self.from_image(f"fedora:{variant}")

    def from_alpine_image(self, variant: str = "3.24") -> TemplateBuilder:
        """Starts from that tag of `alpine`."""
        return self.from_image(f"alpine:{variant}")

    def from_arch_image(self, variant: str = "latest") -> TemplateBuilder:
        """Starts from that tag of `archlinux`."""
        return self.from_image(f"archlinux:{variant}")

    def from_python_image(self, version: str = "3") -> TemplateBuilder:
        """Starts from that tag of `python`."""
        return self.from_image(f"python:{version}")

    def from_node_image(self, variant: str = "lts") -> TemplateBuilder:
        """Starts from that tag of `node`."""
        return self.from_image(f"node:{variant}")

    def from_bun_image(self, variant: str = "latest") -> TemplateBuilder:
        """Starts from that tag of `oven/bun`."""
        return self.from_image(f"oven/bun:{variant}")

    def from_aws_registry(
        self, image: str, access_key_id: str, secret_access_key: str, region: str
    ) -> TemplateBuilder:
        """Starts from an image in Amazon ECR."""
        registry = {
            "type": "aws",
            "awsAccessKeyId": word(access_key_id, "access_key_id"),
            "awsSecretAccessKey": word(secret_access_key, "secret_access_key"),
            "awsRegion": word(region, "region"),
        }
        return self._from(Image(word(image, "image")), registry)

    def from_gcp_registry(
        self, image: str, service_account_json: str | Mapping[str, Any]
    ) -> TemplateBuilder:
        """Starts from an image in Google's registry. The account is a dict, or a context's file."""
        if isinstance(account := service_account_json, Mapping):
            key = json.dumps({**account})
        elif (account := word(account, "service_account_json")).lstrip().startswith("{"):
            key = account  # an error about it as a path would show it
        else:
            key = read_text((self._context or self._beside_caller) / account)
        return self._from(Image(word(image, "image")), {"type": "gcp", "serviceAccountJson": key})

    def from_template(self, template: str) -> TemplateBuilder:
        """Starts from another template, given as `name` or `name:tag`."""
        return self._from(OtherTemplate(word(template, "template")))

    def from_dockerfile(
        self,
        dockerfile_content_or_path: StrPath,
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        *,
        username: str | None = None,
        password: str | None = None,
    ) -> TemplateBuilder:
        """Starts from what Docker would build. The server reads it, so `build` raises its errors.

        Args:
            args: Values for its `ARG`s.
            target: The stage to stop at. By default the last.
            username: With `password`, for the registry of the first image that it pulls.
        """
        source = word(dockerfile_content_or_path, "the Dockerfile")
        path = None if _is_content(dockerfile_content_or_path) else Path(source)
        content = read_text(path) if path else text.normalized(source)
        if not all(isinstance(each, str) for pair in (args or {}).items() for each in pair):
            raise InvalidArgumentException("args must map names to strings")
        stage = None if target is None else word(target, "target")
        base = Dockerfile(content, path, {**(args or {})}, stage)
        return self._from(base, _login(username, password))

    def from_archive(self, path: StrPath, image: str | None = None) -> TemplateBuilder:
        """Starts from a `docker save` or OCI archive. `image` picks one, if it holds several."""
        if not (file := Path(word(path, "path"))).is_file():
            raise invalid(f"{file} is not a file", "Make one with `docker save -o FILE IMAGE`.")
        chosen = None if image is None else word(image, "image")
        return self._from(ImageArchive(file.absolute(), chosen))

    def from_yaml(
        self,
        path: StrPath = "sandlot.yaml",
        args: Mapping[str, str] | None = None,
        target: str | None = None,
        *,
        username: str | None = None,
        password: str | None = None,
    ) -> TemplateBuilder:
        """Reads a `sandlot.yaml`, whose name and resources become the defaults of `build`.

        The context is by default the file's folder. The other arguments are for its base, as for
        `from_dockerfile`, and override the file's.

        Raises:
            TemplateException: With the line and the cause, if the file is wrong.
        """
        from sandlot._shared.template import manifest  # YAML is slow to import

        file = Path(word(path, "path"))
        start = TemplateBase(self._context or file.parent, self._ignore)
        start._force = self._force
        builder = manifest.load(file, start, args, target)
        if login := _login(username, password):
            if not isinstance(builder._recipe.base, Image | Dockerfile):
                raise InvalidArgumentException(f"{file} pulls no image, so it needs no password")
            builder._recipe.registry = login
        return builder

    @staticmethod
    def to_json(template: TemplateClass) -> str:
        """The request that starts its build, with any registry's credentials.

        It lacks the hash of a Dockerfile's context, since the server says what is in that.
        """
        return json.dumps(Plan(recipe_of(template), []).request, indent=2)

    @staticmethod
    def to_dockerfile(template: TemplateClass) -> str:
        """Its steps as a Dockerfile, which has no place for a ready command.

        Raises:
            ValueError: If it starts from an archive, or from a Dockerfile with args or a target.
        """
        return dockerfile.write(recipe_of(template))
