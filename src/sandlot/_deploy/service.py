"""Installing and removing the service."""

import errno
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from sandlot import _local, _systemd
from sandlot._deploy import ownership
from sandlot._launcher import LOG_FILE
from sandlot._local import DEFAULT_CONFIG, DEFAULT_DATA_DIR, LOCK_FILE, SetupError
from sandlot.server import doctor, settings
from sandlot.server.folder import DataFolder, publish


def _configured() -> dict[str, object]:
    return _local.read_config(DEFAULT_CONFIG) if DEFAULT_CONFIG.exists() else {}


def choose_folder(given: Path | None) -> Path:
    """Clients and the service must agree on it, so the settings file has the last word."""
    if _systemd.installed_for() is None and os.path.lexists(_systemd.UNIT):
        raise SetupError(
            f"{_systemd.UNIT} was not written by `sandlot install`",
            "Stop that service and remove the file, or run: systemctl unmask sandlot",
        )
    configured = _configured().get("data_dir")
    wanted = given or os.environ.get("SANDLOT_DATA_DIR") or configured or _systemd.installed_for()
    folder = Path(str(wanted or DEFAULT_DATA_DIR)).resolve()
    if configured and Path(str(configured)).resolve() != folder:
        raise SetupError(
            f"{DEFAULT_CONFIG} sets data_dir to {configured}, not {folder}", "Change it there."
        )
    if (before := _systemd.installed_for()) not in (None, folder):
        raise SetupError(
            f"the service is installed for the data folder {before}, not {folder}",
            "Run `sudo sandlot uninstall` first, which keeps that folder.",
        )
    return folder


def folder_to_uninstall(given: Path | None) -> Path:
    """Never a guess, since its sandboxes are shut down and its data may be deleted."""
    if given:
        return given.resolve()
    named = _local.data_folder().resolve()
    if (installed := _systemd.installed_for()) not in (None, named):
        raise SetupError(
            f"the service's data folder is {installed}, but other commands here use {named}",
            "Say which to uninstall, with --data-dir.",
        )
    return named


def unit_for(folder: Path, allow_writable: bool) -> str:
    """Makes each check that needs no change to the host, before any server is stopped."""
    doctor.require_basics()
    settings.load(DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else Path(os.devnull))
    text = _systemd.unit([*ownership.PYTHON, "-m", "sandlot"], folder, _owner(DataFolder(folder)))
    code = ownership.code()
    if not allow_writable and (
        exposed := ownership.writable_by_others([folder, DEFAULT_CONFIG], within=False)
        or ownership.writable_by_others(code, within=True)
    ):
        raise SetupError(
            f"the service would run as root, and a user other than root can change {exposed}",
            "Keep Sandlot and its data where only root can write, as docs/deployment.md shows, "
            "or pass --allow-writable if that user may act as root.",
        )
    return text


def _owner(folder: DataFolder) -> int:
    """An upgrade by another administrator does not take the key from the user who has it."""
    with suppress(FileNotFoundError):
        if uid := folder.api_key.stat().st_uid:
            return uid
    return int(os.environ.get("SUDO_UID", 0))


def unused_variables(folder: Path) -> list[str]:
    """Settings that this command or the running server was given, and the service will not be."""
    names = set(os.environ)
    if pid := _local.lock_holder(folder / LOCK_FILE):
        with suppress(OSError):
            if not Path(f"/proc/{pid}/cgroup").read_text().count(f"/{_systemd.NAME}"):
                pairs = Path(f"/proc/{pid}/environ").read_text(errors="replace").split("\0")
                names |= {pair.partition("=")[0] for pair in pairs}
    known = {f"SANDLOT_{name.upper()}" for name in (*settings.Settings.model_fields, "config")}
    return sorted(names & known - {"SANDLOT_DATA_DIR"})


def _write(path: Path, text: str) -> None:
    """Anyone can read it, unless it is there already: then it keeps its owner and mode."""
    draft = path.with_name(f".{path.name}.new")
    draft.touch(0o600)
    draft.write_text(text)
    if before := path.stat() if path.exists() else None:
        os.chown(draft, before.st_uid, before.st_gid)
    draft.chmod(before.st_mode if before else 0o644)
    publish(draft, path)


def register(folder: Path, unit: str) -> None:
    os.umask(0o022)
    if folder != DEFAULT_DATA_DIR and "data_dir" not in _configured():
        DEFAULT_CONFIG.parent.mkdir(exist_ok=True)
        before = DEFAULT_CONFIG.read_bytes() if DEFAULT_CONFIG.exists() else b""
        is_utf16 = before.startswith((b"\xff\xfe", b"\xfe\xff"))
        line = f"data_dir = {json.dumps(str(folder), ensure_ascii=False)}\n"
        _write(
            DEFAULT_CONFIG.resolve(), line + before.decode("utf-16" if is_utf16 else "utf-8-sig")
        )
    _write(_systemd.UNIT, unit)
    _systemd.control("enable", _systemd.NAME)  # which reloads the units
    data = DataFolder(folder)
    with suppress(FileNotFoundError):
        os.chown(data.api_key, _owner(data), -1)


def unregister() -> None:
    if _systemd.is_running():
        _systemd.control("disable", "--no-reload", _systemd.NAME)
    _systemd.UNIT.unlink()
    if _systemd.is_running():
        with suppress(SetupError):  # it has not failed
            _systemd.control("reset-failed", _systemd.NAME)
        _systemd.control("daemon-reload")


def delete_data(folder: DataFolder) -> None:
    """Only what is Sandlot's. The caller holds the lock."""
    for each in (*reversed(folder.lasting), folder.cache, folder.scratch):
        try:
            shutil.rmtree(real := each.resolve())
        except OSError as error:
            if (error.errno, str(error.filename)) != (errno.EBUSY, str(real)):
                raise  # or else it is a mount point, and empty now
        if each.is_symlink():  # to another disk
            each.unlink()
    for each in (folder.api_key, folder.url, folder.root / LOG_FILE, folder.root / LOCK_FILE):
        each.unlink(missing_ok=True)
    with suppress(OSError):  # it holds something else, or is a mount point
        folder.root.rmdir()
