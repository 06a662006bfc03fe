"""Where a cluster keeps blobs for all of its nodes: a bucket, or a folder that each has mounted.

Every method blocks, and fails with OSError.
"""

import errno
import hashlib
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from sandlot._local import SetupError
from sandlot.server.folder import publish

_PIECE = 1 << 20


class BlobStore(ABC):
    @abstractmethod
    def has(self, digest: str) -> bool: ...

    @abstractmethod
    def put(self, digest: str, source: Path) -> None:
        """It appears whole or not at all."""

    @abstractmethod
    def delete(self, digest: str) -> None:
        """It may be missing."""

    @abstractmethod
    def _open(self, digest: str) -> AbstractContextManager[BinaryIO]: ...

    def get(self, digest: str, target: Path) -> None:
        """Leaves nothing at `target` unless the content has that digest."""
        found = hashlib.sha256()
        try:
            with self._open(digest) as source, target.open("wb") as file:
                while piece := source.read(_PIECE):
                    found.update(piece)
                    file.write(piece)
            if found.hexdigest() != digest:
                raise OSError(errno.EBADMSG, f"the stored blob {digest} is damaged")
        except BaseException:
            target.unlink(missing_ok=True)
            raise


class FolderStore(BlobStore):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def has(self, digest: str) -> bool:
        return (self._folder / digest).exists()

    def put(self, digest: str, source: Path) -> None:
        draft = self._folder / f"draft-{uuid.uuid4()}"
        try:
            draft.touch(0o600)
            publish(shutil.copyfile(source, draft), self._folder / digest)
        finally:
            draft.unlink(missing_ok=True)

    def delete(self, digest: str) -> None:
        (self._folder / digest).unlink(missing_ok=True)

    def _open(self, digest: str) -> AbstractContextManager[BinaryIO]:
        return (self._folder / digest).open("rb")


class S3Store(BlobStore):
    """Its credentials and region come from wherever AWS's own tools find them."""

    def __init__(self, bucket: str, prefix: str, endpoint: str | None) -> None:
        try:
            import boto3
            from botocore.config import Config
        except ImportError as error:
            raise SetupError("S3 needs boto3", "Run: pip install 'sandlot[cluster]'") from error
        config = Config(
            connect_timeout=3,
            read_timeout=20,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=64,
            s3={"addressing_style": "path" if endpoint else "auto"},
            # Not every S3 server knows AWS's checksums, and each blob has its own.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._client = boto3.client("s3", endpoint_url=endpoint, config=config)
        except ValueError as error:
            raise SetupError(f"S3's settings are wrong: {error}") from error
        self._bucket, self._prefix = bucket, prefix and f"{prefix}/"

    @contextmanager
    def _failures(self, digest: str) -> Iterator[dict[str, str]]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError
        from urllib3.exceptions import HTTPError

        try:
            yield {"Bucket": self._bucket, "Key": self._prefix + digest}
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") in ("404", "NoSuchKey"):
                raise FileNotFoundError(errno.ENOENT, f"S3 has no blob {digest}") from error
            raise OSError(f"S3 refused: {error}") from error
        except (BotoCoreError, Boto3Error, HTTPError) as error:
            raise OSError(f"S3 failed: {error}") from error

    def has(self, digest: str) -> bool:
        try:
            with self._failures(digest) as where:
                self._client.head_object(**where)
        except FileNotFoundError:
            return False
        return True

    def put(self, digest: str, source: Path) -> None:
        with self._failures(digest) as where:
            self._client.upload_file(str(source), **where)

    def delete(self, digest: str) -> None:
        with self._failures(digest) as where:
            self._client.delete_object(**where)

    @contextmanager
    def _open(self, digest: str) -> Iterator[BinaryIO]:
        with (
            self._failures(digest) as where,
            closing(self._client.get_object(**where)["Body"]) as body,
        ):
            yield body


def at(url: str, s3_endpoint: str | None) -> BlobStore:
    """`url` is s3://bucket[/prefix], or a folder's absolute path."""
    if (parts := urlsplit(url)).scheme == "s3" and parts.netloc:
        return S3Store(parts.netloc, parts.path.strip("/"), s3_endpoint)
    if Path(url).is_absolute() and Path(url).is_dir():
        return FolderStore(Path(url))
    raise SetupError(f"blobs_url is neither like s3://bucket/prefix nor a folder: {url[:200]!r}")
