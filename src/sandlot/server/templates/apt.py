"""Where the host gets Debian's packages."""

import platform
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sources:
    """Each is None if the host has no setting for it."""

    mirror: str | None
    security: str | None
    proxy: str | None


def host_sources() -> Sources:
    labelled = dict(reversed(_targets("$(LABEL)", "Origin: Debian")))
    mirror, security = labelled.get("Debian"), labelled.get("Debian-Security")
    release = platform.freedesktop_os_release()
    if not mirror and release.get("ID") == "debian":
        # Before the first `apt-get update`, only its suite tells Debian's archive from others.
        suites = dict(reversed(_targets("$(RELEASE)", "--no-release-info", "Component: main")))
        codename = release.get("VERSION_CODENAME", "")
        mirror, security = suites.get(codename), suites.get(f"{codename}-security")
    setting = shlex.split(_ask("apt-config", "shell", "proxy", "Acquire::http::Proxy"))
    proxy = setting[0].removeprefix("proxy=") if setting else ""
    return Sources(_address(mirror), _address(security), proxy if "://" in proxy else None)


def _targets(key: str, *filters: str) -> list[tuple[str, str]]:
    lines = _ask(
        "apt-get", "indextargets", "--format", f"{key}\t$(REPO_URI)", *filters
    ).splitlines()
    return [(name, uri) for name, _, uri in (line.partition("\t") for line in lines)]


def _address(uri: str | None) -> str | None:
    """Cloud images name a file that lists their mirrors."""
    if not uri or not uri.startswith("mirror+file:"):
        return uri
    lines = Path(uri.removeprefix("mirror+file:")).read_text().splitlines()
    return next((line.split()[0] for line in lines if "://" in line and line[0] != "#"), None)


def _ask(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except FileNotFoundError:
        return ""
