"""`AsyncForward`, on an event loop and a thread of its own."""

import threading
from collections.abc import Callable, Mapping
from typing import Self

from sandlot._shared.call import Call
from sandlot.exceptions import SandlotException


class Forward:
    """A port on this machine that leads to one in a sandbox. As a context manager, it is closed."""

    host: str
    """Always 127.0.0.1."""
    port: int
    """The local port."""

    def __init__(
        self, host: str, port: int, stop: Callable[[], object], thread: threading.Thread
    ) -> None:
        self.host, self.port = host, port
        self._stops = [stop]
        self._thread = thread

    @classmethod
    def _open(
        cls,
        call: Call,
        headers: Mapping[str, str],
        port: int,
        local_port: int,
        on_error: Callable[[SandlotException], object] | None,
    ) -> Self:
        import asyncio  # slow to import
        from concurrent.futures import Future

        from sandlot._async.native.forward import AsyncForward

        opened: Future[Self] = Future()

        async def serve() -> None:
            loop, stopped = asyncio.get_running_loop(), asyncio.Event()
            try:
                forward = await AsyncForward._open(call, headers, port, local_port, on_error)
            except Exception as error:
                return opened.set_exception(error)
            async with forward:
                opened.set_result(
                    cls(
                        forward.host,
                        forward.port,
                        lambda: loop.call_soon_threadsafe(stopped.set),
                        thread,
                    )
                )
                await stopped.wait()
            return None

        thread = threading.Thread(
            target=lambda: asyncio.run(serve()), name="sandlot-forward", daemon=True
        )
        thread.start()
        return opened.result()

    def __repr__(self) -> str:
        return f"<Forward {self.host}:{self.port}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops listening, and resets the connections that are open."""
        stops, self._stops = self._stops, []
        for stop in stops:
            stop()
        if threading.current_thread() is not self._thread:  # `on_error` runs there
            self._thread.join()
