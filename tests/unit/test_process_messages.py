"""The SDK's own encoding of process.proto agrees with the generated classes."""

import signal
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st
from protobuf import Oneof

from sandlot import ProcessInfo, PtySize
from sandlot._gen import process_pb as pb
from sandlot._shared import process_messages as ours

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)
uint32, offsets = st.integers(0, 2**32 - 1), st.integers(0, 2**63)
texts = st.text(max_size=200)
argvs, variables = (
    st.lists(texts, min_size=1, max_size=4),
    st.dictionaries(texts, texts, max_size=3),
)


def pty(size):
    return pb.PTY(size=pb.PTY.Size(cols=size.cols, rows=size.rows))


@seeded
@given(argvs, variables, st.none() | texts, st.booleans() | st.builds(PtySize, uint32, uint32))
def test_start(argv, envs, cwd, takes):
    config = pb.ProcessConfig(cmd=argv[0], args=argv[1:], envs=envs, cwd=cwd)
    rest = {"stdin": takes} if isinstance(takes, bool) else {"pty": pty(takes)}
    wanted = pb.StartRequest(process=config, resumable=True, **rest)
    assert pb.StartRequest.from_binary(ours.start(argv, envs, cwd, takes)) == wanted


@seeded
@given(uint32, offsets, st.booleans(), st.binary(max_size=300), st.sampled_from(["stdin", "pty"]))
def test_requests_about_one_process(pid, offset, flag, data, kind):
    process, size = pb.ProcessSelector(selector=Oneof("pid", pid)), PtySize(pid, len(data))
    piece = pb.ProcessInput(input=Oneof(kind, data))
    for encoded, wanted in [
        (ours.connect(pid, None), pb.ConnectRequest(process=process, resumable=True)),
        (
            ours.connect(pid, offset),
            pb.ConnectRequest(process=process, resumable=True, offset=offset),
        ),
        (
            ours.confirm(pid, offset, flag),
            pb.ConfirmRequest(process=process, offset=offset, leaving=flag),
        ),
        (ours.update(pid, size), pb.UpdateRequest(process=process, pty=pty(size))),
        (ours.send_input(pid, kind, data), pb.SendInputRequest(process=process, input=piece)),
        (ours.close_stdin(pid), pb.CloseStdinRequest(process=process)),
    ]:
        assert type(wanted).from_binary(encoded) == wanted


def test_every_signal_by_name_number_and_member():
    assert {each.name: each.value for each in pb.Signal if each} == ours.SIGNALS
    for name, number in ours.SIGNALS.items():
        for given_as in (name, number, signal.Signals[name]):
            assert pb.SendSignalRequest.from_binary(ours.send_signal(1, given_as)).signal == number


@seeded
@given(uint32, offsets, st.integers(-1, 255), texts, st.booleans(), st.binary(max_size=300))
def test_events(pid, offset, code, error, flag, data):
    kinds = pb.ProcessEvent
    cases = [
        ("start", kinds.StartEvent(pid=pid, offset=offset), ours.Started(pid, offset)),
        ("keepalive", kinds.KeepAlive(confirm_wanted=flag), ours.KeepAlive(flag)),
        (
            "end",
            kinds.EndEvent(exit_code=code, exited=flag, status="x", error=error, timed_out=flag),
            ours.Exited(code, error or None, flag),
        ),
    ]
    for stream in ("stdout", "stderr", "pty"):
        cases.append(
            ("data", kinds.DataEvent(output=Oneof(stream, data)), ours.Chunk(stream, data))
        )
    for name, message, wanted in cases:
        for response in (pb.StartResponse, pb.ConnectResponse):
            decoded = ours.event(response(event=kinds(event=Oneof(name, message))).to_binary())
            assert (type(decoded), decoded) == (type(wanted), wanted)


@seeded
@given(uint32, texts, argvs, variables, texts)
def test_listing(pid, tag, argv, envs, cwd):
    config = pb.ProcessConfig(cmd=argv[0], args=argv[1:], envs=envs, cwd=cwd)
    reply = pb.ListResponse(processes=[pb.ProcessInfo(config=config, pid=pid, tag=tag)] * 2)
    wanted = ProcessInfo(pid, tag or None, argv[0], argv[1:], envs, cwd or None)
    assert ours.listing(reply.to_binary()) == [wanted] * 2


@settings(seeded, max_examples=500)
@given(
    st.lists(st.sampled_from([0, 1, 2, 4, 8, 9, 10, 13, 15, 18, 26, 34, 255]), max_size=12).map(
        bytes
    )
)
def test_noise_decodes_or_raises_value_error(data):
    with suppress(ValueError):
        assert isinstance(ours.event(data), ours.Event)
    with suppress(ValueError):
        assert all(isinstance(each, ProcessInfo) for each in ours.listing(data))
