"""The two things that a node asks Kubernetes, with its pod's service account."""

import asyncio
import http.client
import json
import os
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandlot._local import SetupError

_SECONDS = 3
_MOST_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class Condition:
    ready: bool
    cordoned: bool


class Kubernetes:
    """Its failures are OSErrors. Answers come from the API server's cache."""

    def __init__(self, account: Path, service: str) -> None:
        try:
            self._host = os.environ["KUBERNETES_SERVICE_HOST"]
            self._port = int(os.environ["KUBERNETES_SERVICE_PORT"])
            self._tls = ssl.create_default_context(cafile=account / "ca.crt")
            # Python 3.13's default, which the authorities of many older clusters do not meet.
            self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
            namespace = (account / "namespace").read_text().strip()
        except (KeyError, ValueError, OSError) as error:
            raise SetupError(
                f"a server with database_url must run in a Kubernetes pod: {error!r}",
                "Install the chart in deploy/helm, as docs/cluster.md describes.",
            ) from error
        self._token = account / "token"  # which the kubelet renews
        self._slices = (
            f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
            f"?labelSelector=kubernetes.io/service-name%3D{service}&resourceVersion=0"
        )
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="kubernetes")

    async def _get(self, path: str) -> Any:
        def get() -> Any:
            headers = {"authorization": f"Bearer {self._token.read_text().strip()}"}
            server = http.client.HTTPSConnection(
                self._host, self._port, timeout=_SECONDS, context=self._tls
            )
            try:
                with closing(server):
                    server.request("GET", path, headers=headers)
                    if (response := server.getresponse()).status == 404:
                        return None
                    if response.status != 200:
                        raise OSError(f"Kubernetes answered {response.status} to {path}")
                    return json.loads(response.read(_MOST_BYTES))
            except (http.client.HTTPException, ValueError) as error:
                raise OSError(f"Kubernetes's answer is broken: {error!r}") from error

        return await asyncio.get_running_loop().run_in_executor(self._threads, get)

    async def serving(self) -> set[str]:
        """The nodes whose pods the Service sends requests to."""
        slices = (await self._get(self._slices) or {}).get("items") or ()
        endpoints = (each for one in slices for each in one.get("endpoints") or ())
        return {
            x["nodeName"] for x in endpoints if x.get("nodeName") and x["conditions"].get("ready")
        }

    async def condition(self, name: str) -> Condition:
        """One that has been deleted is not ready."""
        if not (node := await self._get(f"/api/v1/nodes/{name}?resourceVersion=0")):
            return Condition(ready=False, cordoned=False)
        said = {x["type"]: x["status"] for x in node["status"].get("conditions") or ()}
        return Condition(said.get("Ready") == "True", bool(node["spec"].get("unschedulable")))
