"""The recipes of the server's own templates."""

import json
import shlex

from sandlot.server.builds.dockerfile import plan
from sandlot.server.builds.recipe import FromDockerfile, FromTemplate, Recipe, Step
from sandlot.server.templates import base, furniture, names

DEBIAN_IMAGE = f"debian:{base.SUITE}"


def _on_base(command: str) -> Recipe:
    return Recipe(FromTemplate(names.E2B_BASE), (Step("RUN", (command, "root")),))


_OPEN_TO_ALL = "find /usr/local -type d -exec chmod 777 {} +"
ON_FIRST_USE = {
    "python": _on_base(
        "pip install --no-cache-dir --ignore-installed uv ipython pytest requests numpy pandas && "
        + _OPEN_TO_ALL
    ),
    "node": _on_base(
        "npm install -g --cache /tmp/npm typescript tsx pnpm@10 yarn && rm -r /tmp/npm && "
        + _OPEN_TO_ALL
    ),
}


async def base_from(image: str) -> Recipe:
    """The same packages and files as mmdebstrap's has."""
    packages = " ".join(base.PACKAGES.split())
    files = {path: text for path, text in base.FILES.items() if path not in furniture.NAMES}
    writes = (f"printf %s {shlex.quote(text)} >{path}" for path, text in files.items())
    script = [
        "apt-get update",
        f"DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends {packages}",
        "rm -rf /var/lib/apt/lists/*",
        "{ id user || useradd --create-home --shell /bin/bash --groups sudo user; }",
        *writes,
        "chmod 440 /etc/sudoers.d/user",
        "mkdir -pm 777 /code",
        _OPEN_TO_ALL,
    ]
    lines = [f"FROM {image}", "USER root", f"RUN {json.dumps(['sh', '-c', ' && '.join(script)])}"]
    lines += [*(f"ENV {name}={value}" for name, value in base.ENV.items()), "USER user"]
    return Recipe(FromDockerfile(await plan.make("\n".join(lines), {}, None), None))
