import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests import harness
from tests.cluster.services import S3, S3_ENV, S3_KEYS, Postgres
from tests.cluster.support import import_data, seeded_folder
from tests.kubernetes import enclosure
from tests.kubernetes.cluster import CONTAINERD, HOST, TOOLS, Cluster, apply, kubectl
from tests.kubernetes.release import VALUES, Release, shared_claim

_CLUSTER = pytest.StashKey()


@pytest.fixture(scope="session")
def folder():
    if enclosure.FOLDER not in os.environ:
        pytest.fail("these tests need namespaces of their own: run scripts/test-cluster")
    folder = Path(os.environ[enclosure.FOLDER])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{TOOLS}/bin:{CONTAINERD}/usr/bin", prepend=":")
        patch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        for name in ("KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"):
            patch.setenv(name, str(folder / "clients"))
        yield folder


@pytest.fixture(scope="session")
def cluster(folder, pytestconfig):
    with Cluster(folder, folder.name) as cluster:
        pytestconfig.stash[_CLUSTER] = cluster
        cluster.wire()
        cluster.start()
        yield cluster


def _load_images(cluster, images):
    harness.eventually((images / "ended").exists, 1200)
    assert (images / "sandlot.tar").exists(), "the image's build failed, as it says above"
    with ThreadPoolExecutor() as threads:
        for name in ("pause.tar", "sandlot.tar"):
            list(threads.map(lambda node, name=name: node.load(images / name), cluster.nodes))


@pytest.fixture(scope="session")
def release(cluster, folder):
    """It starts from a single server's data, which is where `base` comes from."""
    with Postgres(folder / "postgres", HOST) as postgres, S3(folder / "s3", HOST) as s3:
        database, blobs, keys = postgres.new_database(), s3.new_prefix(), folder / "keys.json"
        stores = {"database_url": database, "blobs_url": blobs, "s3_endpoint": s3.endpoint}
        imported = import_data(seeded_folder(folder / "single"), keys, **stores)
        assert imported.returncode == 0, imported.stderr
        kubectl("apply", f"--filename={keys}")
        apply("Secret", "postgres", stringData={"url": database})
        apply("Secret", "s3", stringData=S3_KEYS)
        shared_claim("volumes", folder / "volumes")
        _load_images(cluster, folder / "image")
        values = VALUES | {
            "s3": {"url": blobs, "endpoint": s3.endpoint, "secret": "s3"},
            "env": [{"name": x, "value": S3_ENV[x]} for x in sorted(S3_ENV.keys() - S3_KEYS)],
            "keys": {"secret": "sandlot-keys"},
            "volumes": {"claim": "volumes"},
            "ingress": {"domain": "sandboxes.test"},
            "settings": {"pool_size": 1, "lost_after": 8, "shelve_after": 2},
            "rollout": {"stopDelaySeconds": 3, "minReadySeconds": 2},
        }
        (release := Release(cluster, database, values)).install("one", "two")
        release.serve_its_name()
        yield release


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (cluster := item.config.stash.get(_CLUSTER, None)):
        report.sections += cluster.logs().items()
    return report
