"""Stands in for Kubernetes, with the two answers that a node wants. tests/kubernetes has it all."""

import http.server
import json
import threading
from contextlib import ExitStack
from dataclasses import dataclass

from sandlot.server.egress.authority import Authority
from sandlot.server.folder import DataFolder


@dataclass
class Node:
    ready: bool = True
    cordoned: bool = False
    serving: bool = True  # whether its pod is ready


class Kubernetes(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.account, self.nodes = folder, {}
        with (own := DataFolder(folder / "own")).lock():
            self._authority = Authority(own)
        (folder / "ca.crt").write_bytes(self._authority.certificate)
        (folder / "namespace").write_text("sandlot")
        (folder / "token").write_text("a-token")

    def __enter__(self):
        server = self.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.nodes, server.handle_error = self.nodes, lambda *_: None
        tls = self._authority.impersonating("localhost")
        server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self.callback(server.shutdown)
        port = str(server.server_address[1])
        self.environment = {"KUBERNETES_SERVICE_HOST": "localhost", "KUBERNETES_SERVICE_PORT": port}
        return self


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        nodes, name = self.server.nodes, self.path.partition("?")[0].rpartition("/")[2]
        answer = None
        if name == "endpointslices":
            listed = [
                {"nodeName": name, "conditions": {"ready": node.ready and node.serving}}
                for name, node in [*nodes.items()]
            ]
            answer = {"items": [{"endpoints": listed}]}
        elif node := nodes.get(name):
            conditions = [{"type": "Ready", "status": "True" if node.ready else "Unknown"}]
            answer = {
                "spec": {"unschedulable": node.cordoned},
                "status": {"conditions": conditions},
            }
        body = json.dumps(answer).encode()
        self.send_response(200 if answer else 404)
        self.send_header("content-length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
