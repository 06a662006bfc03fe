"""What stops a node from joining a cluster in which it would do harm."""

import os
from contextlib import ExitStack, closing

import pytest

from sandlot._local import SetupError
from sandlot.server import main
from sandlot.server.cluster import joining
from sandlot.server.cluster.kubernetes import Kubernetes
from sandlot.server.folder import DataFolder
from sandlot.server.sealing import Sealer
from sandlot.server.settings import Settings
from sandlot.server.teams.tokens import Tokens

pytestmark = pytest.mark.xdist_group("failures")


@pytest.fixture
def join(postgres, tmp_path):
    """Takes a node's first steps, and returns its folder."""
    usual = {"database_url": postgres.new_database(), "blobs_url": str(tmp_path)}
    usual |= {"cluster_keys": tmp_path, "node": "a"}
    (tmp_path / joining.MASTER_KEY).write_text(os.urandom(32).hex())
    (tmp_path / joining.API_KEY).write_text("k" * 40)

    def join(name="a", **changes):
        folder = DataFolder(tmp_path / name)
        with ExitStack() as stack:
            stack.enter_context(folder.lock())
            settings = Settings(data_dir=folder.root, **usual | changes)
            store = stack.enter_context(closing(main._open_store(settings, folder)))
            joining.share_authority(store, folder, Sealer(Tokens(folder).key("sealing")))
        return folder

    return join


def test_nodes_share_one_authority_and_may_join_again(join):
    (join().sandboxes / "one-1").mkdir()
    assert join().authority.read_bytes() == join("b").authority.read_bytes()


@pytest.mark.parametrize("name", ["blobs_url", "cluster_keys", "node"])
def test_a_missing_setting_is_named(join, name):
    with pytest.raises(SetupError, match=name):
        join(**{name: None})


def test_keys_that_are_wrong_malformed_or_missing_are_refused(join, tmp_path):
    join()
    for key, words in (("0" * 64, "another master key"), ("short", "64 hexadecimal")):
        (tmp_path / joining.MASTER_KEY).write_text(key)
        with pytest.raises(SetupError, match=words):
            join("b")
    (tmp_path / joining.MASTER_KEY).unlink()
    with pytest.raises(SetupError, match="cannot read the cluster's keys"):
        join("b")


def test_a_single_servers_folder_is_refused_with_its_keys_untouched(join):
    folder = join()
    folder.database.touch()
    folder.master_key.write_bytes(b"its own")
    with pytest.raises(SetupError, match="single server's"):
        join()
    assert folder.master_key.read_bytes() == b"its own"


@pytest.mark.parametrize("database", ["empty", "in use", "none"])
def test_sandboxes_are_not_given_to_another_database(join, postgres, database):
    (join().sandboxes / "one-1").mkdir()
    other = None if database == "none" else postgres.new_database()
    if database == "in use":
        join("b", database_url=other)
    with pytest.raises(SetupError, match=r"another database's|no database"):
        join(database_url=other)


def test_a_node_outside_kubernetes_is_told_so(tmp_path):
    with pytest.raises(SetupError, match="must run in a Kubernetes pod"):
        Kubernetes(tmp_path, "sandlot")
