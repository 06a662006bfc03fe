"""process.Process."""

import signal
from collections.abc import AsyncIterator
from contextlib import aclosing

from protobuf import Oneof

from sandlot._gen import process_pb as pb
from sandlot._gen.process_connect import Process
from sandlot.server.agent.processes import ConfirmWanted, Input, Output, Selector, Stream
from sandlot.server.api.errors import printable
from sandlot.server.api.rpc import current, oneof
from sandlot.server.errors import InvalidArgument
from sandlot.server.sandboxes import commands, exits, inputs
from sandlot.server.sandboxes.pacing import Pace

_SIGNALS = {each: signal.Signals(each.value) for each in pb.Signal if each.value}


class ProcessService(Process):
    async def start(self, request: pb.StartRequest, ctx: object) -> AsyncIterator[pb.StartResponse]:
        call, process = current.get(), request.process or pb.ProcessConfig()
        cwd = process.cwd if process.has_field("cwd") else None
        command = commands.Command(
            commands.Config(process.cmd, list(process.args), dict(process.envs), cwd),
            user=call.user,
            tag=request.tag,
            stdin=request.stdin or not request.has_field("stdin"),
            terminal=None if request.pty is None else _terminal(request.pty),
            timeout_ms=call.timeout_ms,
        )
        # The agent keeps this deadline, and the stream ends when the command has been killed.
        listening = commands.Listening(Pace(call.keepalive), request.resumable, call.key)
        async with aclosing(commands.start(call.sandbox, command, listening)) as events:
            async for event in events:
                yield pb.StartResponse(event=_event(event, request.resumable))

    async def connect(
        self, request: pb.ConnectRequest, ctx: object
    ) -> AsyncIterator[pb.ConnectResponse]:
        call = current.get()
        selector = _selector(request.process)
        offset = request.offset if request.has_field("offset") else None
        listening = commands.Listening(call.pace(), request.resumable, call.key)
        async with aclosing(commands.connect(call.sandbox, selector, offset, listening)) as events:
            async for event in events:
                yield pb.ConnectResponse(event=_event(event, request.resumable))

    async def confirm(self, request: pb.ConfirmRequest, ctx: object) -> pb.ConfirmResponse:
        call, selector = current.get(), _selector(request.process)
        await commands.confirm(call.sandbox, selector, request.offset, request.leaving, call.key)
        return pb.ConfirmResponse()

    async def list(self, request: pb.ListRequest, ctx: object) -> pb.ListResponse:
        return pb.ListResponse(
            processes=[*map(_info, await commands.running(current.get().sandbox))]
        )

    async def update(self, request: pb.UpdateRequest, ctx: object) -> pb.UpdateResponse:
        if request.pty is None:
            raise InvalidArgument("the request gives no terminal size")
        await commands.resize(
            current.get().sandbox, _selector(request.process), _terminal(request.pty)
        )
        return pb.UpdateResponse()

    async def send_input(self, request: pb.SendInputRequest, ctx: object) -> pb.SendInputResponse:
        await _feed(_selector(request.process), request.input, current.get().key)
        return pb.SendInputResponse()

    async def stream_input(
        self, request: AsyncIterator[pb.StreamInputRequest], ctx: object
    ) -> pb.StreamInputResponse:
        selector = None
        async for message in request:
            match message.event:
                case Oneof(value=pb.StreamInputRequest.StartEvent() as start):
                    selector = _selector(start.process)
                case Oneof(value=pb.StreamInputRequest.DataEvent() as data):
                    if selector is None:
                        raise InvalidArgument("an input stream must begin by naming its process")
                    await _feed(selector, data.input, key=0)
        return pb.StreamInputResponse()

    async def send_signal(
        self, request: pb.SendSignalRequest, ctx: object
    ) -> pb.SendSignalResponse:
        if request.signal not in _SIGNALS:
            raise InvalidArgument(
                f"the signal must be one of {', '.join(f'SIGNAL_{each.name}' for each in _SIGNALS)}"
            )
        call, selector = current.get(), _selector(request.process)
        await commands.send_signal(call.sandbox, selector, _SIGNALS[request.signal], call.key)
        return pb.SendSignalResponse()

    async def close_stdin(
        self, request: pb.CloseStdinRequest, ctx: object
    ) -> pb.CloseStdinResponse:
        call = current.get()
        await commands.close_stdin(call.sandbox, _selector(request.process), call.key)
        return pb.CloseStdinResponse()


def _selector(message: pb.ProcessSelector | None) -> Selector:
    if message is None or message.selector is None:
        raise InvalidArgument("the request names no process, by pid or by tag")
    selector: Selector = message.selector.value
    if isinstance(selector, str):
        inputs.check_text(selector, "the tag", commands.MAX_TAG)
    return selector


def _terminal(pty: pb.PTY) -> commands.Terminal:
    if pty.size is None:
        return commands.Terminal(80, 24)
    return commands.Terminal(pty.size.cols, pty.size.rows)


async def _feed(selector: Selector, message: pb.ProcessInput | None, key: int) -> None:
    if message is None or message.input is None:
        raise InvalidArgument("the request holds no input")
    kind = Input.PTY if message.input.field == "pty" else Input.PIPE
    await commands.send_input(current.get().sandbox, selector, kind, message.input.value, key)


def _info(running: commands.Running) -> pb.ProcessInfo:
    given = running.config
    config = pb.ProcessConfig(cmd=given.cmd, args=[*given.args], envs={**given.envs}, cwd=given.cwd)
    return pb.ProcessInfo(config=config, pid=running.pid, tag=printable(running.tag) or None)


def _event(event: commands.Event, resumable: bool) -> pb.ProcessEvent:
    """Only a resumable stream gets the fields that E2B's protocol lacks."""
    kinds = pb.ProcessEvent
    match event:
        case Output(Stream.STDOUT, data):
            return kinds(event=oneof("data", kinds.DataEvent(output=oneof("stdout", data))))
        case Output(Stream.STDERR, data):
            return kinds(event=oneof("data", kinds.DataEvent(output=oneof("stderr", data))))
        case Output(_, data):
            return kinds(event=oneof("data", kinds.DataEvent(output=oneof("pty", data))))
        case commands.Started(pid, offset):
            start = kinds.StartEvent(pid=pid, offset=offset if resumable else 0)
            return kinds(event=oneof("start", start))
        case exits.Ended(exit_code=code, status=status, error=error, timed_out=timed_out):
            end = kinds.EndEvent(exit_code=code, exited=code >= 0, status=status, error=error)
            end.timed_out = timed_out and resumable
            return kinds(event=oneof("end", end))
        case ConfirmWanted():
            return kinds(event=oneof("keepalive", kinds.KeepAlive(confirm_wanted=True)))
    return kinds(event=oneof("keepalive", kinds.KeepAlive()))
