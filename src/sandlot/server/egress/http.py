"""Carries a guest's HTTP/1.1 requests one by one, so that each can be changed on its way."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from sandlot.server.egress.log import Denied, Entry, Failed
from sandlot.server.egress.streams import Stream, join

Headers = list[tuple[bytes, bytes]]
Rewrite = Callable[[bytes, bytes, Headers], Awaitable[tuple[bytes, Headers]]]
"""From a method, target and headers, the target and headers to send. Raises Denied."""


class Side:
    """One end of an HTTP/1.1 conversation."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(role, max_incomplete_event_size=64 << 10)

    async def next(self) -> h11.Event | type[h11.PAUSED]:
        await asyncio.sleep(0)  # one read can hold thousands of tiny chunks
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.stream.read())
        return event  # type: ignore[return-value]

    async def send(self, event: h11.Event) -> None:
        if data := self.state.send(event):
            await self.stream.write(data)

    def is_done(self) -> bool:
        return self.state.our_state is self.state.their_state is h11.DONE

    def detach(self) -> Stream:
        self.stream.unread(self.state.trailing_data[0])
        return self.stream


async def _pass_body(source: Side, target: Side) -> None:
    while isinstance(event := await source.next(), h11.Data):
        await target.send(h11.Data(event.data))
    if not isinstance(event, h11.EndOfMessage):
        raise ConnectionResetError
    await target.send(h11.EndOfMessage())  # trailers could overrule the headers that were set


async def _pass_request(guest: Side, remote: Side) -> None:
    try:
        await _pass_body(guest, remote)
    except (OSError, h11.ProtocolError):
        if guest.stream.ended or guest.state.their_state is h11.ERROR:
            remote.stream.reset()
        return  # otherwise the remote side has refused the rest, and its answer says why
    await guest.stream.closed()
    remote.stream.reset()


async def _pass_response(remote: Side, guest: Side, to_proxy: bool) -> bool:
    """True if the two have switched to another protocol."""
    while isinstance(head := await remote.next(), h11.InformationalResponse | h11.Response):
        if to_proxy and (head.status_code == 407 or b"x-squid-error" in dict(head.headers)):
            # Its own error pages can quote the request, with the operator's password.
            raise Failed(f"the upstream proxy answered with status {head.status_code}")
        headers = _one_framing(head.headers.raw_items())
        await guest.send(
            type(head)(status_code=head.status_code, headers=headers, reason=head.reason)
        )
        if isinstance(head, h11.Response):
            await _pass_body(remote, guest)
            return False
        if head.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return True
    raise ConnectionResetError


def _one_framing(headers: Headers) -> Headers:
    """A message with both could be read in two ways, and so hide another inside it."""
    if any(name.lower() == b"transfer-encoding" for name, _ in headers):
        return [pair for pair in headers if pair[0].lower() != b"content-length"]
    return headers


async def _refuse(guest: Side, status: HTTPStatus, reason: str) -> None:
    body = f"Sandlot did not send this request: {reason}\n".encode()
    headers = {
        "content-type": "text/plain",
        "content-length": str(len(body)),
        "connection": "close",
    }
    with suppress(h11.LocalProtocolError):  # the answer to a HEAD has no body
        await guest.send(
            h11.Response(status_code=status, headers=[*headers.items()], reason=status.phrase)
        )
        await guest.send(h11.Data(body))
    guest.stream.close()
    await guest.stream.closed()


async def carry(
    stream: Stream,
    connect: Callable[[], Awaitable[Stream]],
    rewrite: Rewrite,
    entry: Entry,
    to_proxy: bool = False,
) -> None:
    guest, remote = Side(stream, h11.SERVER), None
    try:
        while isinstance(request := await guest.next(), h11.Request):
            given = _one_framing(request.headers.raw_items())
            target, headers = await rewrite(request.method, request.target, given)
            if remote is None or remote.stream.ended:
                if remote:
                    remote.stream.close()
                remote = Side(await connect(), h11.CLIENT)
                entry.count_received(remote.stream)
            await remote.send(h11.Request(method=request.method, target=target, headers=headers))
            sending = asyncio.create_task(_pass_request(guest, remote))
            try:
                switched = await _pass_response(remote, guest, to_proxy)
            finally:
                sending.cancel()
                await asyncio.wait([sending])
            if switched:
                return await join(guest.detach(), remote.detach())
            if not guest.is_done():
                break
            guest.state.start_next_cycle()
            if remote.is_done():
                remote.state.start_next_cycle()
            else:
                remote.stream.reset()
                remote = None
        stream.close()
        await stream.closed()
    except (Denied, Failed) as error:
        denied = isinstance(error, Denied)
        entry.judge("denied" if denied else "failed", str(error))
        await _refuse(guest, HTTPStatus.FORBIDDEN if denied else HTTPStatus.BAD_GATEWAY, str(error))
    except h11.ProtocolError:  # its text can quote a header, so it is not passed on
        entry.judge("failed", "a request or its answer was cut short, or was not valid HTTP/1.1")
    finally:
        stream.reset()
        if remote:
            remote.stream.reset()
    return None
