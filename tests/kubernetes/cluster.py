"""A real Kubernetes cluster of two nodes, on a bridge in this process's net namespace."""

import json
import os
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from tests import harness
from tests.kubernetes import enclosure, image

TOOLS = harness.REPO / ".cache/kubernetes"
CONTAINERD = harness.REPO / ".cache/containerd"
HOST = "10.200.0.1"  # the bridge, with the control plane, DNS, PostgreSQL and S3
_PODS, _SERVICES = "10.201.0.0/16", "10.202.0.0/24"
_GRACE_SECONDS = 10  # after which a silent node is not ready


def run(*command, stdin="", seconds=120):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=seconds)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def _ip(*lines, namespace=None):
    run("ip", *(["-netns", namespace] if namespace else []), "-batch", "-", stdin="\n".join(lines))


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def get(*arguments):
    return json.loads(kubectl("get", *arguments, "--output=json"))


def apply(kind, name, **fields):
    manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields
    kubectl("apply", "--filename=-", stdin=json.dumps(manifest))


class Node:
    def __init__(self, cluster, name, number):
        self.name, self.folder = name, cluster.folder / name
        self.address, self.pods = f"10.200.0.{10 + number}", f"10.201.{number}.0/24"
        self.cgroups = [each / name for each in cluster.cgroups]
        self.folder.mkdir()

    def _configure(self):
        ipam = {"type": "host-local", "subnet": self.pods, "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods"}
        network["plugins"] = [{"type": "ptp", "ipam": ipam}]
        (self.folder / "cni").mkdir()
        (self.folder / "cni/pods.conflist").write_text(json.dumps(network))
        (self.folder / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{image.PAUSE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "{CONTAINERD}/usr/lib/cni", conf_dir = "{self.folder}/cni" }}
        """)
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "clusterDNS": [HOST],
            "clusterDomain": "cluster.local",
            "evictionHard": {"nodefs.available": "100Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "nodeLeaseDurationSeconds": 4,  # renewed four times as often
            "nodeStatusUpdateFrequency": "2s",
            "oomScoreAdj": 0,
            "protectKernelDefaults": True,
            "resolvConf": "",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        }
        (self.folder / "kubelet.json").write_text(json.dumps(kubelet))

    def start(self, others):
        self._configure()
        _ip(
            f"netns add {self.name}",
            f"link add name {self.name} master cluster up type veth peer eth0 netns {self.name}",
            f"route add {self.pods} via {self.address}",
        )
        _ip(
            *("link set lo up", "link set eth0 up", f"address add {self.address}/24 dev eth0"),
            *(f"route add {each.pods} via {each.address}" for each in others),
            namespace=self.name,
        )
        for group in self.cgroups:
            enclosure.make_cgroup(group)
        join = "".join(f"echo $$ >'{group}/cgroup.procs'; " for group in self.cgroups)
        command = ["nsenter", f"--net=/run/netns/{self.name}", "unshare", "--mount", "--pid"]
        command += ["--uts", "--ipc", "--kill-child", "--mount-proc", "sh", "-ec"]
        command += [f'{join}echo 1 >/proc/sys/net/ipv4/ip_forward; exec unshare --cgroup "$@"', "-"]
        script = Path(__file__).with_name("node")
        self.process = subprocess.Popen([*command, script, self.folder, self.address, _PODS])

    def run(self, *command):
        """As root on the node."""
        pid = self.process.pid
        (init,) = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return run("nsenter", "--all", f"--target={init}", *command)

    def load(self, archive):
        self.run("ctr", "--namespace=k8s.io", "images", "import", archive)

    def plug(self, connected):
        _ip(f"link set dev {self.name} {'master cluster' if connected else 'nomaster'}")

    def power_off(self):
        """With its cable out first, so that no connection is closed in good order."""
        self.plug(False)
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        found = get("nodes", f"--field-selector=metadata.name={self.name}")["items"]
        conditions = (each for node in found for each in node["status"]["conditions"])
        return any((x["type"], x["status"]) == ("Ready", "True") for x in conditions)


class Cluster(ExitStack):
    """Services are reached through the first node, so only the second may be cut off."""

    def __init__(self, folder, name):
        super().__init__()
        self.folder, self.cgroups = folder, enclosure.cgroups(name)
        self.nodes = [Node(self, "one", 1), Node(self, "two", 2)]

    def launch(self, *command):
        with (self.folder / f"{command[0]}.log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def wire(self):
        assert not run("ip", "link", "show", "up"), "this net namespace is in use"
        run("mount", "-t", "tmpfs", "tmpfs", "/run")
        _ip("link set lo up", "link add cluster up type bridge")
        # Left alone, a bridge takes the address of one of its ports, and changes as they leave.
        _ip("link set cluster address 02:00:00:00:00:01", f"address add {HOST}/24 dev cluster")

    def _start_control_plane(self):
        token, authority = os.urandom(16).hex(), self.folder / "pki/apiserver.crt"
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{HOST}:6443", "certificate-authority": str(authority)}
        context = {"cluster": "test", "user": "test", "namespace": "sandboxes"}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config["clusters"] = [{"name": "test", "cluster": server}]
        config["users"] = [{"name": "test", "user": {"token": token}}]
        config["contexts"] = [{"name": "test", "context": context}]
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        run("openssl", "genrsa", "-out", self.folder / "accounts.key", "2048")

        self.launch("etcd", "--data-dir=/run/etcd")
        self.launch(
            *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=pki"),
            *(f"--advertise-address={HOST}", f"--service-cluster-ip-range={_SERVICES}"),
            *("--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        )

        def answers():
            with suppress(AssertionError):
                return authority.exists() and kubectl("get", "--raw=/readyz")

        harness.eventually(answers, 120)
        alone = "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"
        self.launch("kube-scheduler", *alone)
        self.launch(
            *("kube-controller-manager", *alone, f"--root-ca-file={authority}"),
            *("--node-monitor-period=1s", f"--node-monitor-grace-period={_GRACE_SECONDS}s"),
            f"--flex-volume-plugin-dir={self.folder}/volume-plugins",
        )
        apply("Namespace", context["namespace"])

    def start(self):
        self._start_control_plane()
        for group in self.cgroups:
            enclosure.make_cgroup(group)
            if not (group / "tasks").exists():
                controllers = (group / "cgroup.controllers").read_text().split()
                (group / "cgroup.subtree_control").write_text(
                    " ".join(f"+{x}" for x in controllers)
                )
        for node in self.nodes:
            node.start([each for each in self.nodes if each is not node])
            self.callback(node.power_off)
        _ip(f"route add {_SERVICES} via {self.nodes[0].address}")
        harness.eventually(lambda: all(node.is_ready() for node in self.nodes), 120)

    def logs(self):
        """The end of each, for a failure's report."""
        pods = sorted(self.folder.glob("*/log/pods/*/*/*.log"))
        files = [*self.folder.glob("*/kubelet.log"), *pods]
        return {str(x.relative_to(self.folder)): x.read_text()[-4000:] for x in files}
