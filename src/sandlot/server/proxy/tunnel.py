"""The server's end of a forwarded connection. `sandlot._shared.frames` has the format."""

import asyncio
from contextlib import suppress

from sandlot._shared import frames
from sandlot.server.egress.streams import Stream
from sandlot.server.proxy.client import Client
from sandlot.server.proxy.exchange import switching

_ACCEPTED = switching([(b"connection", b"Upgrade"), (b"upgrade", frames.PROTOCOL.encode())])


async def carry(client: Client, guest: Stream) -> None:
    with client.take_over() as outside:
        try:
            await outside.write(_ACCEPTED)
            sent_all = asyncio.Event()
            async with asyncio.TaskGroup() as tasks:
                inward = tasks.create_task(_pass_inward(outside, guest, sent_all))
                while data := await guest.read(frames.MAX_BYTES):
                    await outside.write(frames.frame(data))
                await outside.write(frames.END)
                await sent_all.wait()
                inward.cancel()
            for stream in (guest, outside):
                stream.close()
                await stream.closed()
        except* (OSError, ValueError):
            pass  # both are reset, which is how each end is told


async def _pass_inward(outside: Stream, guest: Stream, sent_all: asyncio.Event) -> None:
    decoder = frames.Decoder()
    while data := await outside.read():
        if payload := decoder.feed(data):
            await guest.write(payload)
        if decoder.ended:
            with suppress(OSError):
                if not guest.transport.is_closing():
                    guest.transport.write_eof()
            sent_all.set()
    raise ConnectionResetError
