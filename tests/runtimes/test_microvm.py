"""What only a microVM does, and what it refuses."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from sandlot import SandboxException, Sandlot, UnsupportedException
from sandlot.server.runtime.disks import FIRST_HOST_ID
from tests import harness
from tests.harness import eventually
from tests.network import world as w
from tests.network.guest import curl
from tests.operation.support import ok, refused
from tests.pause import guest
from tests.runtimes.support import HOST_KERNEL, count, run, start_counter

# Each write makes the kernel rewrite code that the pipelines are running.
SELF_PATCHING = """
for _ in 1 2; do timeout 6 sh -c 'while :; do echo a; done' | cat >/dev/null & done
while ((SECONDS < 6)); do for on in 1 0; do echo $on >/proc/sys/kernel/sched_schedstats; done; done
wait; echo survived
"""


def test_a_panic_of_its_own_kernel_ends_it_alone_with_the_reason(server, create):
    doomed, neighbour = create(), create()
    assert run(doomed, "uname -r") != HOST_KERNEL
    pid = start_counter(neighbour)
    reason = "its kernel panicked: sysrq triggered crash"
    with pytest.raises(SandboxException, match=reason):
        run(doomed, "echo c >/proc/sysrq-trigger", "root")
    assert not doomed.is_running()
    assert count(neighbour, pid) == 1
    eventually(lambda: not guest.held_on_host(server, doomed))


def test_copies_of_a_snapshot_have_the_time_and_their_own_random_numbers(client, create):
    source = create()
    run(source, "date -s 2001-01-01", "root")
    snapshot, drawn = source.create_snapshot().snapshot_id, set()
    for template in (snapshot, snapshot, "base", "base"):
        before = time.time()
        clock, noise = run(create(template), "date +%s; od -An -N8 -tx8 /dev/urandom").split()
        assert before - 60 < int(clock) < time.time() + 60
        drawn.add(noise)
    assert len(drawn) == 4
    client.Sandbox.delete_snapshot(snapshot)


def test_qemu_is_unprivileged_confined_and_limited(server, create):
    sandbox = create()
    process = Path(f"/proc/{server.agent_pid(sandbox.sandbox_id)}")
    assert (process / "exe").readlink().name == "qemu-system-x86_64"
    lines = (process / "status").read_text().splitlines()
    status = {name: value.split() for name, _, value in (x.partition(":") for x in lines)}
    assert {*status["Uid"], *status["Gid"]} == {str(FIRST_HOST_ID)} != {"0"}
    assert {int(status[f"Cap{each}"][0], 16) for each in ("Eff", "Prm", "Bnd", "Amb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    for name in ("user", "pid", "mnt", "net", "ipc", "uts", "cgroup"):
        servers = Path(f"/proc/{server.process.pid}/ns/{name}")
        assert (process / "ns" / name).readlink() != servers.readlink()
    assert os.statvfs(process / "root").f_flag & os.ST_RDONLY
    seen = {each.name for each in (process / "root").iterdir()}
    assert seen <= {"dev", "etc", "initrd", "lib", "lib64", "proc", "usr", "vmlinuz"}

    def limit(*names):
        files = (x / f"{sandbox.sandbox_id}-1/{name}" for x in server.cgroups() for name in names)
        return int(next(file for file in files if file.exists()).read_text().split()[0])

    assert 256 << 20 < limit("memory.max", "memory.limit_in_bytes") < 700 << 20
    assert limit("pids.max") == 257
    assert limit("cpu.max", "cpu.cfs_quota_us") == 100000


def test_the_host_never_has_its_disk_on_a_loop_device(server, create):
    def looped():
        return [x for x in server.traces() if x.startswith("/sys/block/loop")]

    sandbox = create()
    sandbox.files.write("note", "")
    assert ([x.path for x in sandbox.files.changes()], looped()) == (["/home/user/note"], [])
    sandbox.pause(hibernate=True)
    assert looped() == []
    assert (sandbox.connect().files.exists("note"), looped()) == (True, [])
    create(isolation="container")
    assert len(looped()) == 1


def test_it_takes_another_size_only_by_booting_again(server, create):
    sandbox, larger = create(), {"timeout": 900, "cpuCount": 2, "memoryMB": 384}
    pid = start_counter(sandbox)
    with pytest.raises(UnsupportedException, match="keeps the size with which it booted"):
        sandbox.resize(memory_mb=512)
    sandbox.pause()
    refused(guest.post(server, sandbox, "connect", **larger), 400, "keeps the size")
    sandbox.pause(hibernate=True)
    refused(guest.post(server, sandbox, "connect", **larger), 409, "only the size that it had")
    assert (count(sandbox.connect(), pid), sandbox.get_info().memory_mb) == (1, 256)

    sandbox.pause(mode="filesystem")
    ok(guest.post(server, sandbox, "connect", **larger))
    assert (run(sandbox, "nproc"), sandbox.get_info().memory_mb) == ("2", 384)
    assert run(sandbox, SELF_PATCHING, "root") == "survived"  # which takes two CPUs to go wrong


def test_doctor_boots_one_and_says_that_it_was_emulated(server):
    command = [*harness.SANDLOT, "doctor", f"--data-dir={server.data_dir}"]
    env = harness.clean_environment() | {"SANDLOT_VM_EMULATION": "true"}
    said = subprocess.run(command, env=env, capture_output=True, text=True).stdout
    (line,) = (each for each in said.splitlines() if "microvm" in each)
    assert "booted one, under emulation" in line


@pytest.mark.timeout(600)
def test_a_backup_restores_a_hibernated_vm_and_a_running_ones_files(server, create, tmp_path):
    file, folder = tmp_path / "backup.tar.zst", tmp_path / "new/data-restored"
    hibernated, running = create(), create()
    pid = start_counter(hibernated)
    assert count(hibernated, pid) == 1
    hibernated.pause(hibernate=True)
    running.files.write("note", "not yet synced")

    server.stop()
    subprocess.run([*harness.SANDLOT, "backup", file, f"--data-dir={server.data_dir}"], check=True)
    server.start()
    assert curl(running, "http://site.test") == w.SITE

    subprocess.run([*harness.SANDLOT, "restore", file, f"--data-dir={folder}"], check=True)
    file.unlink()
    new = harness.Server(folder, server.command, server.environment, **server.settings).start()
    try:
        sandboxes = Sandlot(**new.options).Sandbox
        assert [guest.rest(new, x) for x in (hibernated, running)] == ["hibernated", "stopped"]
        assert count(sandboxes.connect(hibernated.sandbox_id), pid) == 2
        assert sandboxes.connect(running.sandbox_id).files.read("note") == "not yet synced"
    finally:
        new.remove()
