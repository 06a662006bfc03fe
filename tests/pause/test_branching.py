"""Snapshots, forks and rollback."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from e2b import RateLimitException, Sandbox, SandboxException, SandboxQuery, Volume

from tests.pause import guest
from tests.pause.guest import ask, hibernate, hold, info, post, rest, run

# The count in its memory, its database, its log and its renamed files must always agree.
WRITER = """
import os, sqlite3
database, log = sqlite3.connect("db", isolation_level=None), open("log", "ab", 0)
database.execute("create table t (n, padding)")
os.mkdir("many")
print("ready", flush=True)
n = 0
while not os.path.exists("stop"):
    n += 1
    database.execute("insert into t values (?, randomblob(9000))", (n,))
    log.write(b"%d\\n" % n)
    with open("new", "w") as file:
        file.write(str(n))
    os.rename("new", f"many/{n}")
assert open("log").read().split() == [str(each + 1) for each in range(n)]
assert database.execute("pragma integrity_check").fetchone() == ("ok",)
assert database.execute("select count(*), max(n) from t").fetchone() == (n, n)
assert sorted(int(open(f"many/{name}").read()) for name in os.listdir("many")) == [*range(1, n + 1)]
print(n)
"""


BIND = 'import socket, time; s = socket.socket(1); s.bind("/data/s"); time.sleep(999)'


@pytest.fixture
def stack(server):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def snapshot(stack):
    def take(sandbox, name=None, **options):
        taken = sandbox.create_snapshot(name, **options).snapshot_id
        stack.callback(Sandbox.delete_snapshot, taken)
        return taken

    return take


@pytest.fixture
def volume(stack):
    made = Volume.create(uuid.uuid4().hex)
    stack.callback(Volume.destroy, made.volume_id)
    return made


def test_forks_of_a_busy_writer_are_consistent_and_independent(sandbox, stack):
    pid = guest.start(sandbox, WRITER, shell=["python", "-c"])
    family = [sandbox]
    for count in (2, 1, 1):  # the later ones are forks of forks
        family += map(stack.enter_context, family[-1].fork(count=count, timeout=120))
    for each in family:
        each.files.write(each.sandbox_id, "mine")
    for each in family:
        each.files.write("stop", "")
        assert int(each.commands.connect(pid).wait().stdout) > 0
        assert run(each, "grep -l mine ????????????????????") == each.sandbox_id
        assert run(each, "echo $E2B_SANDBOX_ID") == each.sandbox_id


def test_a_fork_has_its_own_tokens_and_policy_and_inherits_the_rest(server, create, stack):
    network = {"deny_out": ["198.18.0.1"]}
    sandbox = create(envs={"A": "b"}, metadata={"k": "v"}, memory_mb=256, network=network)
    held = hold(sandbox)
    fork = stack.enter_context(sandbox.fork(timeout=60)[0])
    assert ask(fork) == ask(sandbox) == [*held, 2]
    assert run(fork, "echo $A") == "b"
    ours, theirs = info(server, fork), info(server, sandbox)
    for same in ("metadata", "memoryMB", "network", "templateID"):
        assert ours[same] == theirs[same]
    assert fork.traffic_access_token != sandbox.traffic_access_token
    borrowed = {"X-Access-Token": theirs["envdAccessToken"]}
    assert server.envd(fork.sandbox_id).get("/envs", headers=borrowed).status_code == 401

    fork.update_network({})
    assert info(server, sandbox)["network"] == theirs["network"] != info(server, fork)["network"]
    sandbox.pause()
    assert post(server, sandbox, "fork").status_code == 409
    sandbox.kill()
    assert ask(fork) == [*held, 3]


def test_each_fork_succeeds_or_fails_by_itself(start_server):
    sandbox = Sandbox.create(**start_server(max_sandboxes=3).options)
    kinds = [type(each) for each in sandbox.fork(count=3)]
    assert (kinds.count(Sandbox), kinds.count(RateLimitException)) == (2, 1)


def test_a_retry_makes_nothing_twice(server, sandbox, stack):
    def twice(verb, **body):
        route, key = (
            f"/sandboxes/{sandbox.sandbox_id}/{verb}",
            {"Idempotency-Key": uuid.uuid4().hex},
        )
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(
                lambda _: server.api.post(route, json=body, headers=key), "12"
            )
        sandbox.pause()
        late = server.api.post(route, json=body, headers=key)
        sandbox.connect()
        assert first.raise_for_status().json() == second.json() == late.json()
        return first.json()

    for each in twice("fork", count=2):
        stack.callback(Sandbox.kill, each["sandbox"]["sandboxID"])
    stack.callback(Sandbox.delete_snapshot, twice("snapshots")["snapshotID"])
    assert len(sandbox.list_snapshots().next_items()) == 1


def test_calls_wait_for_a_snapshot_and_ports_stay_open(server, sandbox, snapshot):
    held = hold(sandbox, 100)
    with ThreadPoolExecutor() as threads:
        taking, answers = threads.submit(snapshot, sandbox), 0
        while not taking.done():
            assert sandbox.is_running()
            assert guest.visit(server, sandbox).json()[:2] == held
            answers += 1
        taking.result()
    assert ask(sandbox)[2] == answers + 2


def test_a_snapshot_is_a_template_that_outlives_its_source(server, create, snapshot):
    source = create(envs={"A": "a", "B": "b"}, memory_mb=256)
    held = hold(source)
    source.files.write("kept", "then")
    taken = snapshot(source)
    source.files.write("kept", "later")
    source.kill()

    one, other = create(template=taken, envs={"B": "new"}), create(template=taken, memory_mb=512)
    assert ask(one) == ask(other) == [*held, 2]
    assert (run(one, "echo $A $B $(<kept)"), run(other, "echo $B")) == ("a new then", "b")
    assert [each.get_info().memory_mb for each in (one, other)] == [256, 512]
    template = one.get_info().template_id
    assert taken == f"{template}:default"
    assert len(Sandbox.list(SandboxQuery(template=template)).next_items()) == 2

    assert Sandbox.delete_snapshot(taken)
    assert not Sandbox.delete_snapshot(taken)
    assert not (server.data_dir / "snapshots" / template).exists()
    hibernate(server, one)
    assert ask(one.connect()) == [*held, 3]


def test_names_tags_and_pages(server, create, sandbox, snapshot):
    name = f"Step-{uuid.uuid4().hex}"
    for content, tag in (("old", ""), ("new", ""), ("tagged", ":v1.0")):
        sandbox.files.write("which", content)
        snapshot(sandbox, name + tag, mode="filesystem")
    unnamed = snapshot(sandbox, mode="filesystem")
    named = [f"default/{name.lower()}:{tag}" for tag in ("v1.0", "default")]

    pages, seen = sandbox.list_snapshots(limit=2), []
    while pages.has_next:
        seen.append([each.snapshot_id for each in pages.next_items()])
    assert seen == [[unnamed, named[0]], [named[1]]]
    assert [each.names[0] for each in Sandbox.list_snapshots(name=name).next_items()] == named
    assert len(Sandbox.list_snapshots(name=named[0]).next_items()) == 1
    assert create(template=name).files.read("which") == "new"
    assert create(template=named[0]).files.read("which") == "tagged"
    assert post(server, sandbox, "snapshots", name="base").status_code == 409
    assert server.api.delete("/templates/base").status_code == 403


@pytest.mark.parametrize("state", ["running", "frozen", "hibernated"])
def test_a_rollback_goes_back_in_place(server, sandbox, snapshot, state):
    held = hold(sandbox)
    sandbox.files.write("kept", "then")
    taken, before = snapshot(sandbox), info(server, sandbox)
    for _ in range(2):
        ask(sandbox)
        run(sandbox, "echo later > kept; touch new; pkill python")
        if state != "running":
            post(server, sandbox, "pause", hibernate=state == "hibernated").raise_for_status()
        post(server, sandbox, "rollback", snapshotID=taken).raise_for_status()
        assert guest.visit(server, sandbox).json() == [*held, 2]
        assert run(sandbox, "ls; cat kept") == "kept\nthen"
    assert guest.folder(server, sandbox).name.endswith("-3")
    assert info(server, sandbox) | {"endAt": before["endAt"]} == before


def test_a_failed_rollback_changes_nothing(server, sandbox, snapshot):
    held, taken = hold(sandbox), snapshot(sandbox)
    (server.data_dir / f"snapshots/{taken.partition(':')[0]}/memory/inventory.img").unlink()
    assert post(server, sandbox, "rollback", snapshotID="missing").status_code == 404
    assert post(server, sandbox, "rollback", snapshotID=taken).status_code == 409
    assert ask(sandbox) == [*held, 2]
    hibernate(server, sandbox)
    assert post(server, sandbox, "rollback", snapshotID=taken).status_code == 409
    assert rest(server, sandbox) == "hibernated"
    assert ask(sandbox.connect()) == [*held, 3]


@pytest.mark.parametrize(
    "holding",
    [
        "exec 3>>/data/log",
        "cd /data",
        "cp /bin/sleep /data/; /data/sleep 999 & sleep .1",
        f"python -c '{BIND}' & sleep .5",
    ],
    ids=["open", "inside", "mapped", "bound"],
)
def test_memory_is_not_saved_while_a_volume_is_in_use(server, volume, stack, holding):
    sandbox = stack.enter_context(Sandbox.create(volume_mounts={"/data": volume}))
    pid = guest.start(sandbox, f"{holding}; echo; sleep 999; :")
    for verb, body in (("snapshots", {}), ("fork", {}), ("pause", {"hibernate": True})):
        refusal = post(server, sandbox, verb, **body)
        assert (refusal.status_code, "in /data open" in refusal.text) == (409, True)
    assert rest(server, sandbox) == "frozen"
    assert sandbox.connect().commands.kill(pid)
    hibernate(server, sandbox)


def test_volumes_are_shared_not_copied_and_stay_read_only(server, volume, stack, snapshot):
    mounts = [{"name": volume.name, "path": "/mnt/my data"}]
    mounts += [{"name": volume.name, "path": "/ro", "readOnly": True}]
    made = server.api.post("/v2/sandboxes", json={"templateID": "base", "volumeMounts": mounts})
    sandbox = stack.enter_context(Sandbox.connect(made.json()["sandboxID"]))
    taken = snapshot(sandbox)
    hibernate(server, sandbox)
    assert server.api.delete(f"/volumes/{volume.volume_id}").status_code == 409
    volume.write_file("/meanwhile", "a")
    sandbox.connect()
    copies = [stack.enter_context(each) for each in (sandbox.fork()[0], Sandbox.create(taken))]
    for each in (sandbox, *copies):
        run(each, "printf b >> '/mnt/my data/meanwhile'")
        assert "Read-only" in run(each, "sudo touch /ro/x 2>&1; true")
    assert run(sandbox, "cat /ro/meanwhile") == volume.read_file("/meanwhile") == "abbb"

    with pytest.raises(SandboxException, match="only with the volumes that it had"):
        Sandbox.create(taken, volume_mounts={"/other": volume})
    files_alone = snapshot(sandbox, mode="filesystem")
    with Sandbox.create(files_alone, volume_mounts={"/other": volume}) as moved:
        assert run(moved, "ls /other /ro").split() == ["/other:", "meanwhile", "/ro:"]
    with Sandbox.create(files_alone) as bare:
        assert bare.get_info().volume_mounts == []


def test_a_guest_cannot_stop_a_pause_or_a_boot_by_moving_a_mount(server, volume, stack):
    sandbox = stack.enter_context(Sandbox.create(volume_mounts={"/mnt/a/data": volume}))
    volume.write_file("/kept", "precious")
    bury = f"cd /mnt; for i in {{1..20}}; do mkdir {'d' * 250}; cd d*; done; mv /mnt/a ."
    sandbox.commands.run(f"{bury}; ln -s /proc /mnt/a", user="root")
    sandbox.pause(mode="filesystem")
    assert sandbox.connect().files.read("/mnt/a/data/kept") == "precious"


@pytest.mark.parametrize(
    "paths",
    [
        *([path] for path in ("data", "/a/../b", "/a/", "/", "/proc/x", "/a:b", "/a\n")),
        *([path] for path in ("/etc/passwd", "/lib/x", "/" + "x" * 300)),
        ["/a", "/a/b"],
        [f"/{n}" for n in range(17)],
    ],
    ids=lambda paths: repr(paths)[:20],
)
def test_a_bad_mount_is_refused_and_holds_nothing(server, volume, paths):
    mounts = [{"name": volume.name, "path": path} for path in paths]
    refusal = server.api.post("/v2/sandboxes", json={"templateID": "base", "volumeMounts": mounts})
    assert refusal.status_code == 400, refusal.text
    assert server.api.get(f"/volumes/{volume.volume_id}").json()["sandboxIDs"] == []
