"""One lifecycle: a sandbox is created, does seeded work, is checked, and ends."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass

from bench.soak.ledger import Contents, Record, expect
from sandlot import PtySize, SandboxNotFoundException, SandlotException

PATIENCE = 600  # seconds: a call outwaits any restart, so every error is a failure
_LIFETIME = 7200
_SIZES = (1, 100, 4096, 70_000, 1_500_000), (20, 30, 30, 18, 2)
# The chance that a life has each, besides its commands and writes.
EXTRAS = {
    "terminal": 0.10,
    "pause": 0.10,
    "hibernate": 0.02,
    "stop": 0.02,
    "fork": 0.02,
    "snapshot": 0.01,
    "rollback": 0.01,
    "volume": 0.05,
    "secret": 0.05,
}


@dataclass(frozen=True)
class World:
    """What the lives share."""

    clients: list  # of the default team, by gRPC and by Connect
    recorded: object  # the client of a team that keeps transcripts
    volumes: list
    secrets: list[str]
    idle: float  # the mean seconds for which a life does nothing, in all


class Life:
    def __init__(self, world, ledger, seed, number):
        self.world, self.ledger, self.name = world, ledger, f"life-{number}"
        self.random = random.Random(f"{seed} {number}")
        self.steps = [name for name, chance in EXTRAS.items() if self.random.random() < chance]
        self.steps += ["command"] * self.random.randint(1, 3)
        self.steps += ["write"] * self.random.randint(1, 3)
        self.random.shuffle(self.steps)
        self.recorded = "volume" not in self.steps and self.random.random() < 0.1
        self.client = world.recorded if self.recorded else self.random.choice(world.clients)
        self.mounted = self.random.choice(world.volumes) if "volume" in self.steps else None
        self.contents, self.made = Contents(), []

    async def live(self):
        for_now = "create"
        try:
            self.sandbox = await self._create()
            for for_now in [*self.steps, "check", "end"]:
                await getattr(self, for_now)()
                self.ledger.counts[for_now] += 1
                if for_now not in ("check", "end"):
                    await self._idle()
        except Exception as error:
            ids = " ".join(each.sandbox_id for each in self.made)
            self.ledger.fail(f"{self.name} ({ids}), {for_now}: {type(error).__name__}: {error}")
            for each in self.made:
                with suppress(SandlotException):
                    await each.kill()

    async def _idle(self):
        await asyncio.sleep(self.random.uniform(0, 2 * self.world.idle / len(self.steps)))

    async def _create(self, template=None):
        mounts = {"/data": self.mounted} if self.mounted else None
        create = self.client.AsyncSandbox.create
        return self._enter(await create(template, _LIFETIME, volume_mounts=mounts))

    def _enter(self, sandbox):
        expect("a new id's earlier record", self.ledger.sandboxes.get(sandbox.sandbox_id), None)
        self.ledger.sandboxes[sandbox.sandbox_id] = Record([] if self.recorded else None)
        self.made.append(sandbox)
        return sandbox

    def _transcribe(self, sandbox, command):
        if self.recorded:
            self.ledger.sandboxes[sandbox.sandbox_id].commands.append(command)

    async def _run(self, sandbox, command):
        result = await sandbox.commands.run(command, timeout=PATIENCE)
        self._transcribe(sandbox, command)
        return result.stdout

    def _word(self):
        return f"{self.name}-{self.random.getrandbits(48):x}"

    def _appended(self, line):
        self.contents.lines.append(line)
        self.contents.crashes_at[line] = self.ledger.crashes

    async def command(self):
        """Some are still running, with half of their output sent, when the server dies."""
        line, nap = self._word(), self.random.choice(("", "", "sleep 0.5; "))
        said = await self._run(self.sandbox, f"echo {line} | tee -a lines; {nap}seq 300")
        expect("a command's output", said.split(), [line, *map(str, range(1, 301))])
        self._appended(line)

    async def write(self):
        path = self.random.choice(("one", "two", "a/folder/three", "/dev/shm/four"))
        data = self.random.randbytes(*self.random.choices(*_SIZES))
        await self.sandbox.files.write(path, data)
        self.contents.files[path] = data
        self.contents.crashes_at[path] = self.ledger.crashes

    async def terminal(self):
        line, shown, pty = self._word(), [], self.sandbox.pty
        shell = await pty.create(PtySize(rows=24, cols=91), shown.append, timeout=0, cmd=["sh"])
        self._transcribe(self.sandbox, "sh")
        await pty.send_stdin(shell.pid, f"echo {line} >> lines\n")
        await self._idle()
        await pty.send_stdin(shell.pid, "stty size; exit\n")
        await asyncio.wait_for(shell.wait(), PATIENCE)
        expect("how often a terminal gave its size", b"".join(shown).count(b"24 91"), 1)
        self._appended(line)

    async def pause(self, **how):
        expect("a pause's answer", await self.sandbox.pause(**how), True)
        await self._idle()
        expect("its state", (await self.sandbox.get_info()).state.value, "paused")
        await self.sandbox.connect(timeout=_LIFETIME)

    async def hibernate(self):
        await self.pause(hibernate=True)

    async def stop(self):
        await self.pause(mode="filesystem")
        self.contents = self.contents.copy(memory=False)

    async def fork(self):
        (fork,) = await self.sandbox.fork(timeout=_LIFETIME)
        if isinstance(fork, Exception):
            raise fork
        await self._diverge(self._enter(fork), self.contents.copy())

    async def snapshot(self):
        snapshot, then = await self.sandbox.create_snapshot(), self.contents.copy()
        await self._idle()
        copy = await self._create(snapshot.snapshot_id)
        await self._delete(snapshot)
        await self._diverge(copy, then)

    async def rollback(self):
        snapshot, then = await self.sandbox.create_snapshot(), self.contents.copy()
        await self.command()
        await self.sandbox.rollback(snapshot)
        self.contents = then
        await self._delete(snapshot)

    async def _delete(self, snapshot):
        expect("a delete's answer", await self.client.AsyncSandbox.delete_snapshot(snapshot), True)

    async def _diverge(self, copy, then):
        await self.command()
        await self._compare(copy, then)
        expect("a kill's answer", await copy.kill(), True)

    async def volume(self):
        """Each of the two ways in writes a file, which the other reads."""
        ours, theirs, volume = self._word(), self._word(), self.mounted
        await volume.write_file(ours, ours, force=True)
        self.ledger.volume_files[volume, ours] = ours
        said = await self._run(self.sandbox, f"printf {theirs} >> /data/{theirs}; cat /data/{ours}")
        self.ledger.volume_files[volume, theirs] = theirs
        expect("a volume's file in the guest", said, ours)
        expect("a guest's file in the volume", await volume.read_file(theirs), theirs)

    async def secret(self):
        name, secrets = self.random.choice(self.world.secrets), self.world.clients[0].AsyncSecret
        version = (await secrets.update(name, self._word(), {"by": self.name})).version
        self.ledger.secrets[name].setdefault(version, []).append(self.name)

    async def check(self):
        await self._compare(self.sandbox, self.contents)

    async def _compare(self, sandbox, contents):
        for path, data in contents.files.items():
            expect(f"the file {path}", bytes(await sandbox.files.read(path, format="bytes")), data)
        lines = await self._run(sandbox, "touch lines; cat lines")
        expect("what commands appended", lines.split(), contents.lines)
        for each in (*contents.files, *contents.lines):
            self.ledger.counts["read back"] += 1
            self.ledger.counts["after a crash"] += contents.crashes_at[each] < self.ledger.crashes

    async def end(self):
        if self.random.random() > 0.1:
            expect("a kill's answer", await self.sandbox.kill(), True)
            return
        self.ledger.sandboxes[self.sandbox.sandbox_id].end = "timeout"
        self.ledger.counts["timeout"] += 1
        with suppress(SandboxNotFoundException):  # a retry of set_timeout may find it gone
            await self.sandbox.set_timeout(1)
            async with asyncio.timeout(PATIENCE):
                while await self.sandbox.get_info():  # noqa: ASYNC110 (nothing announces it)
                    await asyncio.sleep(0.5)
