"""A template in the making."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from sandlot.server.builds.cache import key_of
from sandlot.server.model import Build, Service
from sandlot.server.sandboxes import inputs

USER = "user"


@dataclass(frozen=True, slots=True)
class Stage:
    layers: tuple[str, ...] = ()
    history: str = ""  # differs if any step so far did, even one that changed no file
    env: Mapping[str, str] = field(default_factory=dict)
    user: str = "root"
    workdir: str | None = None  # None for the user's home
    service: Service | None = None
    service_is_optional: bool = False

    @classmethod
    def of(cls, build: Build) -> Self:
        """Without its top layer, which only names the build. A bootstrapped `base` has no other."""
        layers = build.layers[:-1] or build.layers
        return cls(layers, key_of(layers), build.env, build.user, build.workdir, build.service)

    def above(self, layer: str | None, *step: object) -> Self:
        layers = (*self.layers, layer) if layer else self.layers
        return replace(self, layers=layers, history=key_of(self.history, layer, *step))

    def with_env(self, more: Mapping[str, str]) -> Self:
        inputs.check_variables(env := {**self.env, **more})
        return replace(self, env=env)
