import os
from pathlib import Path

import pytest

from sandlot import _local
from sandlot._local import SetupError
from sandlot.server import settings


@pytest.fixture(autouse=True)
def no_settings_of_the_host(monkeypatch, tmp_path):
    monkeypatch.setattr(_local, "DEFAULT_CONFIG", tmp_path / "default.toml")
    for name in [name for name in os.environ if name.startswith("SANDLOT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def toml(tmp_path):
    def write(content, name="sandlot.toml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def test_defaults_listen_on_loopback_only():
    loaded = settings.load(None)
    assert (loaded.host, loaded.port) == ("127.0.0.1", 8700)
    assert loaded.data_dir == Path("/var/lib/sandlot").resolve()


def test_flags_beat_variables_which_beat_the_file(toml, monkeypatch):
    config = toml("port = 1\npool_size = 1\nmax_sandboxes = 1")
    monkeypatch.setenv("SANDLOT_PORT", "2")
    monkeypatch.setenv("SANDLOT_POOL_SIZE", "2")
    loaded = settings.load(config, port=0, host=None)
    assert (loaded.port, loaded.pool_size, loaded.max_sandboxes) == (0, 2, 1)


def test_a_flag_replaces_a_bad_variable(monkeypatch):
    monkeypatch.setenv("SANDLOT_PORT", "tcp://sandlot:8700")
    assert settings.load(None, port=9).port == 9


def test_an_empty_variable_counts_as_unset(toml, monkeypatch):
    monkeypatch.setenv("SANDLOT_PORT", "")
    assert settings.load(toml("port = 1")).port == 1


def test_the_clients_variables_are_not_taken_for_settings(monkeypatch):
    defaults = settings.load(None)
    monkeypatch.setenv("SANDLOT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("SANDLOT_API_KEY", "key")
    assert settings.load(None) == defaults


def test_the_named_file_beats_the_variables_file_which_beats_the_default_file(toml, monkeypatch):
    toml("port = 1", "default.toml")
    assert settings.load(None).port == 1
    monkeypatch.setenv("SANDLOT_CONFIG", str(toml("port = 2", "variable.toml")))
    assert settings.load(None).port == 2
    assert settings.load(toml("port = 3")).port == 3


def test_keys_may_be_spelt_like_flags(toml):
    assert settings.load(toml("pool-size = 3")).pool_size == 3


def test_a_relative_data_folder_is_made_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert settings.load(None, data_dir=Path("data")).data_dir == tmp_path / "data"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")],
)
def test_a_file_is_read_as_editors_save_it(toml, mark, encoding, newline):
    text = mark + newline.join(['data_dir = "/données"', "# a comment", "port = 1", ""])
    loaded = settings.load(toml(text.encode(encoding)))
    assert (loaded.data_dir, loaded.port) == (Path("/données"), 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("port = ", "is not valid TOML"),
        ("port = 1\nhost = localhost", "is not valid TOML.*line 2"),
        pytest.param("port = " + "[" * 5000, "is not valid TOML", id="deep"),
        pytest.param("port = " + "9" * 5000, "is not valid TOML", id="long number"),
        pytest.param("#" * (2 << 20), "larger than 1 MiB", id="huge"),
        (b"# caf\xe9", "is not UTF-8"),
        ("pool_size = 1\npool-size = 2", "sets pool_size twice"),
        ("prot = 1", "unknown key: prot"),
        ("[server]\nport = 1", "unknown key: server"),
        ("port = 65536", r"port \(SANDLOT_PORT\) cannot be 65536"),
        ("port = true", "port .* cannot be True"),
        ("pool_size = 1.5", "pool_size .* cannot be 1.5"),
        ("memory_overcommit = nan", "memory_overcommit .* cannot be nan"),
        ('data_dir = ""', "data_dir .* cannot be ''"),
        ('data_dir = "a\\u0000b"', "data_dir .* cannot be"),
        ('cgroup_parent = "/a/../b"', "cgroup_parent .* cannot be"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(toml, content, message):
    with pytest.raises(SetupError, match=message):
        settings.load(toml(content))


def test_an_unknown_key_is_answered_with_the_known_ones(toml):
    with pytest.raises(SetupError) as caught:
        settings.load(toml("pool = 1"))
    assert "pool_size" in caught.value.hint


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("SANDLOT_DEFAULT_MEMORY_MB", "2G")
    with pytest.raises(SetupError, match=r"SANDLOT_DEFAULT_MEMORY_MB\) cannot be '2G'"):
        settings.load(None)


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_named_file_must_be_readable(tmp_path, name, cause):
    with pytest.raises(SetupError, match=f"cannot read .*: {cause}"):
        settings.load(tmp_path / name)
