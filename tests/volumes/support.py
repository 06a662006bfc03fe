"""Ways to reach a volume other than through an SDK."""

import os
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from sandlot.server.runtime import volumes

MIB = 1 << 20


class Raw:
    """A new volume, and its routes by hand."""

    def __init__(self, server, name, size_mb=64):
        made = server.api.post("/volumes", json={"name": name, "sizeMB": size_mb})
        assert made.status_code == 201, made.text
        self.server, self.name = server, name
        self.id, self.token = made.json()["volumeID"], made.json()["token"]
        self.image = server.data_dir / f"volumes/{self.id}.ext4"
        self.http = server.client({"Authorization": f"Bearer {self.token}"})

    def call(self, method, resource, path, content=None, **query):
        url = f"/volumecontent/{self.id}/{resource}"
        return self.http.request(method, url, params={"path": path, **query}, content=content)

    def put(self, path, content, **query):
        return self.call("PUT", "file", path, content, **query)

    def get(self, path):
        return self.call("GET", "file", path)

    def paths(self, path="/", **query):
        listing = self.call("GET", "dir", path, **query).raise_for_status()
        return [entry["path"] for entry in listing.json()]

    def used_mb(self):
        return self.server.api.get(f"/volumes/{self.id}").json()["usedMB"]

    @contextmanager
    def begun(self, method, query, length=0):
        """A connection on which a request for /file has got as far as its headers."""
        with socket.create_connection(("127.0.0.1", self.server.port), timeout=30) as connection:
            connection.sendall(
                f"{method} /volumecontent/{self.id}/file?{query} HTTP/1.1\r\nHost: localhost\r\n"
                f"Authorization: Bearer {self.token}\r\nContent-Length: {length}\r\n\r\n".encode()
            )
            yield connection

    @contextmanager
    def mounted(self):
        """The root as a path, on the filesystem that the server and guests share."""
        with volumes.mount(self.image) as root:
            yield Path(f"/proc/{os.getpid()}/fd/{root}")


@contextmanager
def repeating(step):
    stop = threading.Event()

    def repeat():
        while not stop.is_set():
            with suppress(OSError):
                step()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def devices(image):
    """The loop devices that have this image, under any of its names."""
    found = []
    for entry in Path("/sys/block").glob("loop*/loop/backing_file"):
        with suppress(OSError):
            if image.stem in entry.read_text():
                found.append(entry.parts[3])
    return found


def assert_sound(image):
    check = subprocess.run(["/sbin/e2fsck", "-fn", image], capture_output=True, text=True)
    assert check.returncode == 0, check.stdout
    assert "? no" not in check.stdout


def assert_refused(response, status, words=""):
    assert response.status_code == status, response.text
    assert response.json()["code"] == status
    assert words in response.json()["message"], response.text
