"""The recipes of the server's own templates."""

import json
import shlex

from sandlot.server.builds.dockerfile import plan
from sandlot.server.builds.recipe import FromDockerfile, FromTemplate, Recipe, Step
from sandlot.server.model import Shape
from sandlot.server.sandboxes import kernels
from sandlot.server.templates import base, furniture, names
from sandlot.server.templates.names import INTERPRETER

DEBIAN_IMAGE = f"debian:{base.SUITE}"


def _on_base(*commands: str, env: tuple[str, ...] = ()) -> Recipe:
    steps = [Step("RUN", (command, "root")) for command in commands]
    return Recipe(FromTemplate(names.E2B_BASE), (*steps, *([Step("ENV", env)] if env else [])))


_OPEN_TO_ALL = "find /usr/local -type d -exec chmod 777 {} +"
# Where E2B's template has a package, its major version is kept, since programs are written for it.
_DATA_STACK = """
    ipython~=9.19 jupyter-client~=8.10 nbformat~=5.10 numpy~=2.3.5 pandas~=2.3.3 pyarrow~=27.0
    scipy~=1.17.1 matplotlib~=3.10.9 seaborn~=0.13.2 plotly~=6.9 scikit-learn~=1.8.0 pillow~=12.3
    opencv-python-headless~=4.14 sympy~=1.14 openpyxl~=3.1 xlrd~=2.0 python-docx~=1.2
    beautifulsoup4~=4.15 lxml requests~=2.34 tabulate jinja2 pytest
"""
_MATPLOTLIBRC = "/usr/local/etc/matplotlibrc"
_INTERPRETER = _on_base(
    "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "
    "--no-install-recommends fonts-noto-cjk fonts-dejavu-core r-cran-irkernel && "
    "apt-get clean && rm -rf /var/lib/apt/lists/*",
    # Into /usr/local, which comes before Debian's own packages.
    "pip install --no-cache-dir uv && uv pip install --system --break-system-packages --no-cache "
    f"{' '.join(_DATA_STACK.split())} && "
    # Their own tests are half of the packages' files, and some do not compile.
    "{ python3 -m compileall -qq -j0 -x '/tests?/' /usr/local/lib/python3*; true; } && "
    "npm install -g --cache /tmp/npm typescript@5 && rm -r /tmp/npm && "
    f"echo 'font.family: DejaVu Sans, Noto Sans CJK JP' >{_MATPLOTLIBRC} && {_OPEN_TO_ALL}",
    env=("MATPLOTLIBRC", _MATPLOTLIBRC, kernels.PRELOAD, "pandas matplotlib.pyplot"),
)
SHAPES = {INTERPRETER: Shape(memory_mb=2048)}
ON_FIRST_USE = {
    INTERPRETER: _INTERPRETER,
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
