"""Watching a folder, by asking for its events."""

from typing import Self

from sandlot._shared.entries import FilesystemEvent
from sandlot._sync.link import Link
from sandlot._sync.watcher import OPERATION, Watcher
from sandlot.exceptions import SandboxException


class WatchHandle:
    """A watch that is running. As a context manager, it stops on exit."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self._stopped = False

    def get_new_events(self, request_timeout: float | None = None) -> list[FilesystemEvent]:
        """The events since the last call, each exactly once. It does not wait for any.

        Raises:
            SandboxException: If the watch has been stopped, or more than 4 MiB of events piled up.
        """
        if self._stopped:
            call, hint = self._watcher.link.call(OPERATION), "Start another with `watch_dir`."
            raise call.error(
                SandboxException, "the watcher is already stopped", code="closed", hint=hint
            )
        return self._watcher.poll(request_timeout)

    def stop(self, request_timeout: float | None = None) -> None:
        """Ends the watch."""
        self._watcher.remove(request_timeout)
        self._stopped = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class Watching:
    _link: Link

    def watch_dir(
        self,
        path: str,
        user: str | None = None,
        request_timeout: float | None = None,
        recursive: bool = False,
        include_entry: bool = False,
        allow_network_mounts: bool = False,
    ) -> WatchHandle:
        """Collects the changes in a folder from now on, for `get_new_events`.

        Args:
            recursive: Also watches the folders beneath, new ones included.
            include_entry: Gives events the file's `EntryInfo`, if it still exists.
            allow_network_mounts: Changes nothing, since a sandbox has none.

        Raises:
            FileNotFoundException: If the folder does not exist.
            InvalidArgumentException: If it is not a folder.
        """
        return WatchHandle(
            Watcher.create(self._link, path, user, request_timeout, recursive, include_entry)
        )
