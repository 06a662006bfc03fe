"""What a node must have in common with its cluster before it starts."""

import base64
import re

from sandlot._local import SetupError
from sandlot.server.egress.authority import Authority
from sandlot.server.errors import Unavailable
from sandlot.server.folder import DataFolder
from sandlot.server.sealing import Sealer
from sandlot.server.settings import Settings
from sandlot.server.store import Store, values
from sandlot.server.store.postgres import SharedStore

MASTER_KEY, API_KEY = "master-key", "api-key"  # in the folder `cluster_keys`
_PLACE = "the cluster's authority"


def open_store(settings: Settings, folder: DataFolder) -> Store:
    assert settings.database_url
    for name in ("blobs_url", "cluster_keys", "node"):
        if not getattr(settings, name):
            raise SetupError(f"database_url needs {name} too", "The Helm chart sets them all.")
    assert settings.cluster_keys
    assert settings.node
    if folder.database.exists():
        raise SetupError(
            f"{folder.root} is a single server's, and a node would remove its sandboxes",
            "Give the node another data folder. `sandlot cluster import` moves this one's content.",
        )
    try:
        master, key = (
            (settings.cluster_keys / x).read_text().strip() for x in (MASTER_KEY, API_KEY)
        )
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read the cluster's keys: {error}") from error
    if not re.fullmatch(r"[0-9a-f]{64}", master):
        raise SetupError(f"the cluster's {MASTER_KEY} is not 64 hexadecimal digits")
    folder.write(folder.master_key, bytes.fromhex(master))
    folder.write(folder.api_key, f"{key}\n".encode())
    return SharedStore(settings.database_url, settings.node)


def seal_authority(content: bytes, sealer: Sealer) -> dict[str, str]:
    return {"pem": base64.b64encode(sealer.seal(content, _PLACE)).decode()}


def share_authority(store: Store, folder: DataFolder, sealer: Sealer) -> None:
    """It also tells this cluster from any other, whose rows would condemn this node's sandboxes."""
    own = folder.authority.read_bytes() if folder.authority.exists() else None
    has_sandboxes = own is not None and any(folder.sandboxes.iterdir())
    stranger = SetupError(
        f"the sandboxes in {folder.root} are another database's, and this one would remove them",
        "Check database_url, or empty that folder.",
    )
    with store.exclusively("authority"):
        if not (stored := store.run_now(values.load, "authority")):
            if has_sandboxes:
                raise stranger
            folder.authority.unlink(missing_ok=True)
            Authority(folder)
            made = seal_authority(folder.authority.read_bytes(), sealer)
            return store.run_now(values.change, "authority", made)
    try:
        shared = sealer.open(base64.b64decode(stored["pem"]), _PLACE)
    except Unavailable:
        raise SetupError(
            "the database was written with another master key",
            "Give the chart the Secret that this database was first used with.",
        ) from None
    if shared != own and has_sandboxes:
        raise stranger
    return folder.write(folder.authority, shared)
