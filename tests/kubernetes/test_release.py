"""One release's life, in order. Near its end the second node is gone for good."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from sandlot import SandboxException
from tests import harness
from tests.kubernetes.cluster import get, kubectl, run
from tests.kubernetes.release import DATA_DIR, NAME

# A number that is in one process's memory, and nowhere else.
COUNTER = """
import http.server, itertools
numbers = itertools.count(1)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"%d" % next(numbers))
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def counting(client, **options):
    sandbox = client.Sandbox.create(timeout=900, **options)
    sandbox.commands.run(["python3", "-c", COUNTER], background=True, timeout=0).disconnect()
    assert count(sandbox) == 1
    return sandbox


def count(sandbox):
    command = "curl -s --retry 20 --retry-delay 1 --retry-connrefused 127.0.0.1:8000"
    return int(sandbox.commands.run(command).stdout)


def shelve(release, sandbox):
    sandbox.pause(hibernate=True)
    harness.eventually(lambda: release.node_of(sandbox) == "", 60)


def has_files_of(node, sandbox):
    return sandbox.sandbox_id in node.run("ls", f"{DATA_DIR}/sandboxes")


def wait_until_lost(release, sandbox):
    def is_gone():
        listed = release.ask("/v2/sandboxes", at="one").raise_for_status().json()
        return sandbox.sandbox_id not in [each["sandboxID"] for each in listed]

    harness.eventually(is_gone, 90)


def test_the_official_sdk_and_the_example_work_through_the_service(release):
    assert "passed with e2b" in release.shell('python "$1"', harness.REPO / "tests/compat/smoke.py")
    assert release.shell('python "$1"', harness.REPO / "examples/monthly_sales.py")
    listed = release.shell("sandlot cluster nodes").splitlines()[1:]
    assert [line.split()[:2] for line in listed] == [["one", "ready"], ["two", "ready"]]


def test_its_account_may_only_look_at_nodes_and_endpoints(release):
    def rights(account):
        listed = kubectl(
            "auth", "can-i", "--list", f"--as=system:serviceaccount:sandboxes:{account}"
        )
        return {" ".join(line.split()) for line in listed.splitlines()}

    own = {"nodes [] [] [get]", "endpointslices.discovery.k8s.io [] [] [list]"}
    assert rights(NAME) - rights("default") == own


def test_a_sandbox_resumes_on_the_other_node_with_its_memory(release):
    with counting(release.client(on="one")) as sandbox:
        assert release.node_of(sandbox) == "one"
        shelve(release, sandbox)
        resumed = release.client(on="two").Sandbox.connect(sandbox.sandbox_id)
        assert (release.node_of(sandbox), count(resumed)) == ("two", 2)
        headers = {"Host": f"8000-{sandbox.sandbox_id}.sandboxes.test"}
        assert httpx.get(release.url_of("one"), headers=headers).text == "3"


def test_a_volume_is_on_the_claim_and_serves_both_nodes(release, folder):
    volume = release.client().Volume.create("notes")
    for node in ("one", "two"):
        client = release.client(on=node)
        with client.Sandbox.create(volume_mounts={"/notes": "notes"}) as sandbox:
            assert release.node_of(sandbox) == node
            sandbox.commands.run(f"echo {node} >>/notes/visits")
    assert volume.read_file("visits") == "one\ntwo\n"
    assert (folder / "volumes" / f"{volume.volume_id}.ext4").exists()


def test_an_upgrade_keeps_commands_running_and_drops_no_request(release):
    def keep_asking(sandbox):
        statuses = []
        while not upgraded.wait(0.1):
            statuses.append(release.ask(f"/sandboxes/{sandbox.sandbox_id}").status_code)
        return set(statuses)

    old, upgraded = release.pods(), threading.Event()
    with (
        release.client(on="one").Sandbox.create() as first,
        release.client(on="two").Sandbox.create() as second,
        ThreadPoolExecutor() as threads,
    ):
        ticking = "n=0; until [ -e stop ]; do echo $((n += 1)); sleep 0.2; done; echo stopped"
        handles = [x.commands.run(ticking, background=True, timeout=0) for x in (first, second)]
        commands = [threads.submit(handle.wait) for handle in handles]
        askers = [threads.submit(keep_asking, x) for x in (first, second)]
        try:
            # From here on a node keeps its copy of a paused sandbox, as the later tests need.
            release.upgrade(settings=release.values["settings"] | {"shelve_after": 600})
        finally:
            upgraded.set()
            for sandbox in (first, second):
                sandbox.files.write("stop", "")
        assert [each.result() for each in askers] == [{200}, {200}]
        for command in commands:
            *ticks, last = command.result().stdout.split()
            assert (ticks, last) == ([str(n + 1) for n in range(len(ticks))], "stopped")
    for node, pod in release.pods().items():
        assert pod["metadata"]["uid"] != old[node]["metadata"]["uid"]
        assert pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_a_drained_node_moves_its_sandboxes(release, cluster):
    with counting(release.client(on="two")) as sandbox:
        kubectl("drain", "two", "--ignore-daemonsets")
        assert "two has no sandboxes" in release.shell("sandlot cluster wait two --timeout 60")
        assert (count(sandbox), release.node_of(sandbox)) == (2, "one")
        assert not has_files_of(cluster.nodes[1], sandbox)
    kubectl("uncordon", "two")
    release.wait_until_serving("one", "two")


def test_a_node_that_was_cut_off_does_not_serve_what_has_moved(release, cluster):
    two, there = cluster.nodes[1], release.client(on="two", at="one")
    running, moved = counting(there), counting(there)
    moved.pause(hibernate=True)
    harness.eventually(lambda: release.is_in_s3(moved), 60)
    two.plug(False)
    assert has_files_of(two, moved)
    wait_until_lost(release, running)

    with release.client(at="one").Sandbox.connect(moved.sandbox_id) as resumed:
        assert (count(resumed), release.node_of(moved)) == (2, "one")
        two.plug(True)
        # From its first moment back, its own copy would answer 2.
        numbers, headers = [], {"Host": f"8000-{moved.sandbox_id}.sandboxes.test"}

        def has_answered():
            with suppress(httpx.HTTPError):
                answer = httpx.get(release.url_of("two"), headers=headers, timeout=60)
                numbers.append(answer.raise_for_status().text)
            return len(numbers) == 2

        harness.eventually(has_answered, 90)
        assert numbers == ["3", "4"]
        assert release.ask(f"/sandboxes/{running.sandbox_id}", at="two").status_code == 404
        harness.eventually(lambda: not (has_files_of(two, moved) or has_files_of(two, running)), 30)
    release.wait_until_serving("one", "two")


def test_a_lost_nodes_running_sandbox_is_reported_and_its_hibernated_one_resumes(release, cluster):
    there = release.client(on="two", at="one")
    running, hibernated = there.Sandbox.create(), counting(there)
    hibernated.pause(hibernate=True)
    harness.eventually(lambda: release.is_in_s3(hibernated), 60)
    cluster.nodes[1].power_off()
    wait_until_lost(release, running)
    with pytest.raises(SandboxException, match="its node was lost: two stopped answering"):
        running.get_info()
    with release.client(at="one").Sandbox.connect(hibernated.sandbox_id) as resumed:
        assert (count(resumed), release.node_of(resumed)) == (2, "one")
    kubectl("delete", "node", "two")
    # Kubernetes would take a minute to.
    kubectl("delete", "pods", "--field-selector=spec.nodeName=two", "--force")


def loop_devices():
    """Each with its file's inode, since the file's path is one inside a pod."""
    columns = "--output=BACK-INO,NAME,BACK-MAJ:MIN"
    return {tuple(line.split()) for line in run("losetup", "--noheadings", columns).splitlines()}


def test_an_uninstall_leaves_nothing_and_a_new_release_resumes_its_sandboxes(
    release, cluster, folder
):
    def cgroups():
        return [each for top in one.cgroups for each in top.glob("sandlot*")]

    def processes():
        return one.run("ps", "-eo", "comm=").split()

    one = cluster.nodes[0]
    data = one.folder / Path(DATA_DIR).relative_to("/var")
    sandbox = counting(release.client(at="one"), volume_mounts={"/notes": "notes"})
    inodes = {str(x.stat().st_ino) for top in (data, folder / "volumes") for x in top.rglob("*")}
    loops = {each for each in loop_devices() if each[0] in inodes}
    assert len(loops) >= 3  # a layer, a disk and a volume
    assert cgroups()
    assert "sandlot-agent" in processes()

    run("helm", "uninstall", NAME)
    harness.eventually(lambda: not release.pods(), 60)
    assert "sandlot-agent" not in processes()
    assert (cgroups(), loops & loop_devices(), [*data.glob("*/*")]) == ([], set(), [])
    assert get("daemonsets,jobs,services,ingresses,roles,rolebindings")["items"] == []

    release.install("one")
    with release.client().Sandbox.connect(sandbox.sandbox_id) as resumed:
        assert (count(resumed), resumed.files.read("/notes/visits")) == (2, "one\ntwo\n")
