"""What a kernel of its own lets a sandbox do: mounts, FUSE, a firewall and Docker."""

import subprocess

import pytest

from tests.harness import eventually
from tests.network import world as w
from tests.network.guest import curl, logged
from tests.ports.support import visitor
from tests.runtimes.seed import TOOLS
from tests.runtimes.support import failure, run

# Under QEMU 7.2's emulator, docker-proxy has died of SIGSEGV as it took Go's preemption signal. So
# Docker's programs do without that signal, and the kernel's own rules publish the port.
NO_PREEMPTION = {"GODEBUG": "asyncpreemptoff=1"}
# dockerd would start containerd itself, but gives it less time than a busy emulator needs.
CONTAINERD = """echo 'disabled_plugins = ["cri"]' >containerd.toml
containerd --config containerd.toml &>/var/log/containerd &
until [ -S /run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.5; done"""
DOCKER = """dockerd --userland-proxy=false &>/var/log/dockerd &
mkdir -p image/bin image/www; cp /bin/busybox image/bin; echo served >image/www/index.html
until [ -S /run/docker.sock ]; do kill -0 $!; sleep 0.5; done
tar -C image -c . | docker import - local || { tail /var/log/dockerd >&2; false; }"""
LOGS = "dmesg >/var/log/kernel; tail -n 30 /var/log/{kernel,containerd,dockerd}"
MOUNTS = """mkdir /mnt/{memory,loop,fuse}; mount -t tmpfs none /mnt/memory
mount -o loop /tmp/disk /mnt/loop
bindfs --force-user=nobody /mnt/loop /mnt/fuse; echo through >/mnt/fuse/file"""


def test_it_mounts_tmpfs_a_loop_device_and_fuse_and_hibernates_with_them(create, tmp_path):
    sandbox = create(TOOLS)
    subprocess.run(["/sbin/mkfs.ext4", "-q", disk := tmp_path / "disk", "4M"], check=True)
    sandbox.files.write("/tmp/disk", disk.read_bytes())
    run(sandbox, MOUNTS, "root")
    sandbox.pause(hibernate=True)
    kinds = run(sandbox.connect(), "awk '$2 ~ \"^/mnt/\" {print $3}' /proc/mounts")
    assert kinds.split() == ["tmpfs", "ext4", "fuse"]
    assert sandbox.files.read("/mnt/fuse/file") == "through\n"
    assert run(sandbox, "stat -c %U /mnt/{loop,fuse}/file").split() == ["root", "nobody"]


def test_a_firewall_that_drops_everything_does_not_cut_off_the_agent(create):
    sandbox = create(TOOLS)
    assert curl(sandbox, f"http://{w.SITE}") == w.SITE
    run(sandbox, "for each in INPUT OUTPUT FORWARD; do iptables -P $each DROP; done", "root")
    assert failure(sandbox, f"curl --max-time 1 http://{w.SITE}").exit_code == 28
    sandbox.pause(hibernate=True)
    sandbox.connect().files.write("note", "heard")
    assert run(sandbox, "cat note") == "heard"


@pytest.fixture
def sandbox(create):
    """It may reach one site. Its logs are shown if the test fails."""
    network = {"allowOut": ["site.test"], "denyOut": ["0.0.0.0/0"]}
    sandbox = create(TOOLS, network=network, envVars=NO_PREEMPTION)
    run(sandbox, "echo 1 >/proc/sys/kernel/print-fatal-signals", "root")
    yield sandbox
    print(run(sandbox, LOGS, "root"))


@pytest.mark.timeout(400)
def test_docker_runs_a_container_whose_traffic_obeys_the_policy(server, sandbox):
    run(sandbox, CONTAINERD, "root")
    run(sandbox, DOCKER, "root")
    run(sandbox, "docker run -d --name web -p 8000:80 local busybox httpd -f -h /www", "root")
    described = "docker inspect -f '{{.Driver}} {{.NetworkSettings.Networks.bridge.Gateway}}' web"
    assert run(sandbox, described, "root") == "overlay2 172.17.0.1"

    fetch = f"wget -qO- http://site.test; echo; wget -qO- http://{w.OTHER} || echo refused"
    fetched = run(sandbox, f"docker exec web busybox sh -c '{fetch}'", "root")
    assert fetched.split() == [w.SITE, "refused"]
    assert logged(sandbox, name="site.test", port=80).verdict == "allowed"
    assert logged(sandbox, address=w.OTHER).verdict == "denied"

    with visitor(server, sandbox) as browser:
        eventually(lambda: browser.get("/").text == "served\n")
        sandbox.pause(hibernate=True)
        sandbox.connect()
        assert browser.get("/").text == "served\n"
