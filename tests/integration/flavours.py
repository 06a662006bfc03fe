"""One blocking face for each SDK, so that a test is written once and runs through all of them.

`commands`, `files`, `pty` and the rest are the SDK's own. A flavour adds a method only where
SDKs differ in more than `await`.
"""

import inspect
from contextlib import contextmanager

import e2b
from anyio.from_thread import start_blocking_portal

import sandlot
from tests.harness import eventually


class Terminal:
    """`more` returns the output that has come since it was last called."""

    def __init__(self, handle, pty, more):
        self.handle = handle
        self.pid = handle.pid
        self._pty = pty
        self._more = more
        self._unread = b""

    def type(self, keys):
        self._pty.send_stdin(self.pid, keys)

    def until(self, wanted):
        """Returns the output before `wanted`, and moves past it."""

        def arrived():
            if wanted not in self._unread:
                self._unread += self._more()
            return wanted in self._unread

        eventually(arrived)
        before, _, self._unread = self._unread.partition(wanted)
        return before


class Watch:
    """`more` returns the events that have come since it was last called."""

    def __init__(self, handle, more):
        self.stop = handle.stop
        self.events = []
        self._more = more

    def until(self, kind, name):
        """Waits for one event, and returns the kind and name of all so far."""

        def seen():
            self.events += self._more()
            pairs = [(event.type.value, event.name) for event in self.events]
            return (kind, name) in pairs and pairs

        return eventually(seen)


class E2bSync:
    sdk = e2b

    @classmethod
    @contextmanager
    def factory(cls):
        yield lambda **options: cls(cls.sdk.Sandbox.create(**options))

    def __init__(self, sandbox):
        self._sandbox = sandbox

    def __getattr__(self, name):
        return getattr(self._sandbox, name)

    def sh(self, command, **options):
        return self.commands.run(command, **options).stdout

    def terminal(self, cols=80, rows=24, **options):
        return self._follow(self.pty.create(self.sdk.PtySize(rows=rows, cols=cols), **options))

    def rejoin_terminal(self, pid):
        return self._follow(self.pty.connect(pid))

    def _follow(self, handle):
        events = iter(handle)
        return Terminal(handle, self.pty, lambda: next(events)[2])

    def stream_input(self, module, pid, chunks):
        module.stream_input(pid, chunks)

    def read_stream(self, path, **options):
        with self.files.read(path, format="stream", **options) as chunks:
            yield from chunks

    def write_stream(self, path, chunks, **options):
        return self.files.write(path, chunks, **options)

    def watch(self, path, **options):
        handle = self.files.watch_dir(path, **options)
        return Watch(handle, handle.get_new_events)


class _Blocking:
    """Runs an async object's methods on the portal's event loop, and waits for each."""

    def __init__(self, target, portal):
        self._target = target
        self._portal = portal

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not callable(value):
            return self._wrapped(value)

        async def call(args, options):
            result = value(*args, **options)
            return await result if inspect.isawaitable(result) else result

        return lambda *args, **options: self._wrapped(self._portal.call(call, args, options))

    def _wrapped(self, value):
        is_async = inspect.getmembers(type(value), inspect.iscoroutinefunction)
        return _Blocking(value, self._portal) if is_async else value


def _drained(queue):
    return [queue.pop(0) for _ in range(len(queue))]


class E2bAsync(E2bSync):
    @classmethod
    @contextmanager
    def factory(cls):
        with start_blocking_portal() as portal:
            sdk = _Blocking(cls.sdk.AsyncSandbox, portal)
            yield lambda **options: cls(sdk.create(**options))

    def terminal(self, cols=80, rows=24, **options):
        return self._follow(self.pty.create, self.sdk.PtySize(rows=rows, cols=cols), **options)

    def rejoin_terminal(self, pid):
        return self._follow(self.pty.connect, pid)

    def _follow(self, open_terminal, subject, **options):
        chunks = []
        handle = open_terminal(subject, chunks.append, **options)
        return Terminal(handle, self.pty, lambda: b"".join(_drained(chunks)))

    def stream_input(self, module, pid, chunks):
        stream = module.stream_input(pid)
        for chunk in chunks:
            stream.send(chunk)
        stream.close()

    def read_stream(self, path, **options):
        reader = self.files.read(path, format="stream", **options)
        try:
            while True:
                yield reader.__anext__()
        except StopAsyncIteration:
            return
        finally:
            reader.aclose()

    def write_stream(self, path, chunks, **options):
        async def produce():
            for chunk in chunks:
                yield chunk

        return self.files.write(path, produce(), **options)

    def watch(self, path, **options):
        events = []
        return Watch(self.files.watch_dir(path, events.append, **options), lambda: _drained(events))


class SandlotSync(E2bSync):
    sdk = sandlot


class SandlotAsync(E2bAsync):
    sdk = sandlot


FLAVOURS = {
    "e2b_sync": E2bSync,
    "e2b_async": E2bAsync,
    "sandlot_sync": SandlotSync,
    "sandlot_async": SandlotAsync,
}
