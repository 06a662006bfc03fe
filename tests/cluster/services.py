"""A real PostgreSQL and a real S3 server, from scripts/install-cluster-services."""

import os
import signal
import socket
import subprocess
from contextlib import suppress

import boto3
import psycopg
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests import harness
from tests.ports.support import free_ports

BIN = harness.REPO / ".cache/services/bin"
S3_KEYS = {"AWS_ACCESS_KEY_ID": "sandlot", "AWS_SECRET_ACCESS_KEY": "a-test-secret"}
# Nothing may look for credentials on a metadata address.
S3_ENV = S3_KEYS | {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
_NOT_ROOT = ("unshare", "--user", "--map-user=1000", "--map-group=1000")  # or it refuses to run


class _Service:
    def __init__(self, folder, host):
        folder.mkdir(parents=True)
        self.folder, self.host, self.process = folder, host, None

    def _launch(self, *command, env=None):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
            )

        def answers():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return self._answers()

        harness.eventually(answers, 120)
        return self

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def stop(self, number=signal.SIGKILL):
        if self.process.poll() is None:
            self.process.send_signal(number)
        self.process.wait(60)


class Postgres(_Service):
    def __init__(self, folder, host="127.0.0.1", durable=False):
        super().__init__(folder, host)
        (self.port,), self.durable = free_ports(1), durable
        initdb = [BIN / "initdb", "--no-sync", "-U", "sandlot", "-A", "trust", "-E", "UTF8"]
        subprocess.run([*_NOT_ROOT, *initdb, folder / "data"], check=True, capture_output=True)
        (folder / "data/pg_hba.conf").write_text("host all all all trust\n")

    def start(self):
        options = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": ""}
        options |= {"fsync": self.durable, "shared_buffers": "128MB", "io_method": "sync"}
        flags = (f"--{name}={value}" for name, value in options.items())
        return self._launch(*_NOT_ROOT, BIN / "postgres", "-D", self.folder / "data", *flags)

    def stop(self, number=signal.SIGINT):
        super().stop(number)

    def url(self, name="postgres"):
        return f"postgresql://sandlot@{self.host}:{self.port}/{name}"

    def connect(self, name="postgres"):
        return psycopg.connect(self.url(name), autocommit=True)

    def _answers(self):
        with suppress(psycopg.OperationalError), self.connect():
            return True

    def new_database(self):
        name = f"test_{os.urandom(4).hex()}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class S3(_Service):
    BUCKET = "sandlot"

    def __init__(self, folder, host="127.0.0.1"):
        super().__init__(folder, host)
        self._ports = free_ports(8)
        self.endpoint = f"http://{host}:{self._ports[0]}"
        self.client = boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            region_name=S3_ENV["AWS_DEFAULT_REGION"],
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
            **{name.lower(): value for name, value in S3_KEYS.items()},
        )

    def start(self):
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        flags = [f"-{name}={port}" for name, port in zip(names, self._ports, strict=True)]
        flags += [f"-dir={self.folder}", f"-ip={self.host}", f"-ip.bind={self.host}", "-s3"]
        flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-volume.max=64"]
        flags += [
            "-master.volumeSizeLimitMB=4096",
            "-volume.minFreeSpace=0",
            "-volume.preStopSeconds=0",
        ]
        # It puts sockets in /tmp, which may also hold its folder and its program.
        private = 'exec 3<"$0" 4<"$1"; shift; mount -t tmpfs none /tmp; mkdir -p "$0"; '
        private += 'mount --no-canonicalize --bind /proc/self/fd/3 "$0"; cd "$0"; '
        private += 'exec /proc/self/fd/4 "$@"'
        command = "unshare", "--mount", "sh", "-ec", private, self.folder, BIN / "weed"
        return self._launch(*command, "server", *flags, env={"PATH": os.defpath} | S3_KEYS)

    def _answers(self):
        with suppress(OSError, BotoCoreError, ClientError):
            socket.create_connection((self.host, self._ports[0])).close()
            with suppress(ClientError):
                self.client.create_bucket(Bucket=self.BUCKET)
            return self.client.put_object(Bucket=self.BUCKET, Key="probe", Body=bytes(1 << 16))

    def new_prefix(self):
        return f"s3://{self.BUCKET}/{os.urandom(4).hex()}"
