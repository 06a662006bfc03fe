"""Carries one request to a guest and its answer back, both at once."""

import asyncio
from contextlib import suppress

import h11
from starlette.types import Receive, Send

from sandlot.server.egress.http import Headers, Side
from sandlot.server.egress.streams import Stream, join
from sandlot.server.errors import SandboxUnreachable
from sandlot.server.proxy import headers
from sandlot.server.proxy.visit import Visit

_MAX_INTERIM_RESPONSES = 16


def switching(fields: Headers) -> bytes:
    lines = [b"HTTP/1.1 101 Switching Protocols", *map(b": ".join, fields), b"", b""]
    return b"\r\n".join(lines)


async def carry(
    visit: Visit, request: h11.Request, stream: Stream, receive: Receive, send: Send
) -> None:
    guest = Side(stream, h11.CLIENT)
    sending = asyncio.create_task(_pass_request(request, guest, receive))
    try:
        head = await _final_head(guest)
        fields = headers.response(visit, head)
        if isinstance(head, h11.Response):
            await send(
                {"type": "http.response.start", "status": head.status_code, "headers": fields}
            )
            await _pass_response_body(guest, send)
            stream.close()
        else:
            sending.cancel()
            with visit.client.take_over() as client:
                await client.write(switching(fields))
                await join(client, guest.detach())
    except (OSError, h11.ProtocolError):  # whose text can quote the guest
        raise SandboxUnreachable(
            f"the program on port {visit.port} hung up, or did not answer in HTTP/1.1"
        ) from None
    finally:
        sending.cancel()


async def _pass_request(request: h11.Request, guest: Side, receive: Receive) -> None:
    with suppress(OSError, h11.ProtocolError):  # it has refused the rest, and its answer says why
        await guest.send(request)
        # This asks once more after the body's end, since only a reader sees the client leave.
        while (message := await receive())["type"] == "http.request":
            if message["body"]:
                await guest.send(h11.Data(message["body"]))
            if not message["more_body"] and guest.state.our_state is h11.SEND_BODY:
                await guest.send(h11.EndOfMessage())


async def _final_head(guest: Side) -> h11.Response | h11.InformationalResponse:
    """h11 refuses a 101 that was not asked for."""
    for _ in range(_MAX_INTERIM_RESPONSES + 1):
        head = await guest.next()
        if not isinstance(head, h11.Response | h11.InformationalResponse):
            break
        if isinstance(head, h11.Response) or head.status_code == 101:
            return head
    raise ConnectionResetError


async def _pass_response_body(guest: Side, send: Send) -> None:
    while isinstance(event := await guest.next(), h11.Data):
        await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
    if not isinstance(event, h11.EndOfMessage):
        raise ConnectionResetError
    await send({"type": "http.response.body"})
