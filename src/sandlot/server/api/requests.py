"""What the bodies of all control-plane requests have in common."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Strict, model_validator

from sandlot.server.errors import Unsupported
from sandlot.server.isolation import Isolation

IsolationName = Annotated[Isolation, Strict(False)]  # JSON has only its text

_WHY_REFUSED = {
    "mcp": "Sandlot has no MCP gateway",
    "iam": "Sandlot does not mint workload identity tokens",
}


class Request(BaseModel):
    """A field that Sandlot does not act on is accepted only when it is null, false or empty."""

    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="after")
    def _refuse_the_rest(self) -> Self:
        for name, value in (self.model_extra or {}).items():
            if value:
                reason = _WHY_REFUSED.get(name, "Sandlot does not know this option")
                raise Unsupported(f"{name[:100]} cannot be honoured: {reason}")
        return self
