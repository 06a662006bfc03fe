"""What the SDK packs and asks for. None of it needs a server."""

import io
import json
import os
import random
import socket
import subprocess
import tarfile
import tracemalloc

import e2b
import pytest

import sandlot
from sandlot import FileUploadException, Template, TemplateException
from sandlot._shared.template.plan import Plan


def plant(root, files):
    """A value that begins with `->` makes a link."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("->"):
            path.symlink_to(content[2:])
        else:
            path.write_text(content)


def upload_of(template, *sources):
    [upload] = Plan(template._recipe, sources).uploads
    return upload


def packed(template, *sources):
    content = b"".join(upload_of(template, *sources).pieces(is_remote=False))
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        return [
            f"{each.name}->{each.linkname}" if each.issym() else each.name + "/" * each.isdir()
            for each in tar
        ]


def copying(root, source, **options):
    return Template(root).from_base_image().copy(source, "/app/", **options)


@pytest.mark.parametrize(
    "source", [".", "src", "src/", "./*.py", "**/*.py", "src/**", "src/[!a]*", "?.py", "link"]
)
def test_copy_selects_the_files_that_e2b_does(tmp_path, source):
    names = "a.py .b.py src/a.py src/c.txt src/deep/d.py logs/old logs/keep.py é.txt".split()  # noqa: SIM905
    plant(tmp_path, dict.fromkeys(names, "") | {".dockerignore": "logs\n!logs/keep.py"})
    plant(tmp_path, {"link": "->src", "src/gone": "->nowhere"})
    patterns = ["logs", "!logs/keep.py"]
    theirs = e2b.template.utils.get_all_files_in_path(source, str(tmp_path), patterns)
    files = [path for path in theirs if os.path.islink(path) or os.path.isfile(path)]  # noqa: PTH113, PTH114
    ours = [each.partition("->")[0] for each in packed(copying(tmp_path, source))]
    assert files
    assert sorted(str(tmp_path / each) for each in ours if not each.endswith("/")) == files


def test_a_dockerfile_gets_only_its_sources_and_what_their_links_lead_to(tmp_path):
    plant(tmp_path, dict.fromkeys(["v/2/a", "v/2/b", "etc/hosts", "x1", "x!", "xa", "unused"], ""))
    plant(tmp_path, {"now": "->v/latest", "v/latest": "->2", "up": "->../../../etc/hosts"})
    plant(tmp_path, {"root": "->/etc/passwd", "loop": "->loop", "dir/out": "->../unused"})
    template = Template(tmp_path).from_dockerfile("FROM scratch")
    assert packed(template, "now/a") == ["now->v/latest", "v/", "v/2/", "v/2/a", "v/latest->2"]
    assert packed(template, "up") == ["etc/", "etc/hosts", "up->../../../etc/hosts"]
    assert packed(template, "root", "loop", "missing") == ["loop->loop", "root->/etc/passwd"]
    assert packed(template, "dir", "x[^0-9!]") == ["dir/", "dir/out->../unused", "xa"]
    assert packed(template, "x[!1]") == ["x!", "x1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dockerfiles_own_ignore_file_wins_however_it_is_saved(tmp_path, encoding):
    root, file = tmp_path / "context", tmp_path / "app.Dockerfile"
    plant(root, {"é": "", "b": "", "c": "", "d": "", ".dockerignore": "b"})
    file.write_text("FROM scratch\r\nCOPY . /\r\n", encoding)
    (tmp_path / "app.Dockerfile.dockerignore").write_text("é\r\n# b\r\n.*  \r\n", encoding)
    template = Template(root, [str(root / "c")]).from_dockerfile(str(file))
    assert packed(template, ".") == ["b", "d"]
    assert Template.to_dockerfile(template) == "FROM scratch\nCOPY . /\n"


def test_links_are_resolved_on_request_and_pipes_are_left_out(tmp_path):
    plant(tmp_path, {"real/a": "", "app/lib": "->../real", "app/gone": "->nowhere"})
    os.mkfifo(tmp_path / "app/pipe")
    template = copying(tmp_path, "app", resolve_symlinks=True)
    assert packed(template) == ["app/", "app/gone->nowhere", "app/lib/", "app/lib/a"]
    plant(tmp_path, {"app/again": "->."})
    with pytest.raises(TemplateException, match="leads back to a folder above it"):
        packed(template)


def test_the_hash_follows_names_modes_links_and_content_but_not_times(tmp_path):
    plant(tmp_path, {"a": "one", "link": "->a"})
    template, file = copying(tmp_path, "."), tmp_path / "a"
    hashes = [upload_of(template).hash]
    os.utime(file, (1, 1))
    assert upload_of(template).hash == hashes[0]
    for change in (
        lambda: file.write_text("two"),
        lambda: file.chmod(0o700),
        lambda: file.rename(tmp_path / "b"),
        lambda: ((tmp_path / "link").unlink(), plant(tmp_path, {"link": "->b"})),
    ):
        change()
        hashes.append(upload_of(template).hash)
    assert len(set(hashes)) == 5


def test_a_file_that_changes_after_its_hash_is_not_sent_whole(tmp_path):
    plant(tmp_path, {"a": "one"})
    upload = upload_of(copying(tmp_path, "a"))
    plant(tmp_path, {"a": "two"})
    with pytest.raises(FileUploadException, match="a changed while it was being read"):
        next(upload.pieces(is_remote=False))


def test_memory_stays_flat_and_only_a_remote_upload_is_compressed(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(32 << 20)
    tracemalloc.start()
    upload = upload_of(copying(tmp_path, "big"))
    local, remote = (sum(map(len, upload.pieces(is_remote))) for is_remote in (False, True))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (local, remote < 1 << 20, peak < 12 << 20) == ((32 << 20) + 1536, True, True)


def test_the_request_is_e2bs(tmp_path):
    plant(tmp_path, {"a b": ""})

    def request(sdk):
        template = (
            sdk.Template(tmp_path)
            .from_image("registry.test/app", "me", "word")
            .copy_items([{"src": ["a b"], "dest": "/x", "user": "root", "mode": 0o600}])
            .make_dir(["a b", "c"], mode=0o700)
            .remove("$x", force=True, recursive=True, user="root")
            .make_symlink("a", "b", force=True)
            .pip_install("-r requirements.txt", g=False)
            .skip_cache()
            .npm_install(["a", "b"], g=True)
            .bun_install(dev=True)
            .set_envs({"A": "$B"})
            .set_user("app")
            .set_workdir(tmp_path)
            .run_cmd(["a", "b"])
            .set_start_cmd("serve", sdk.wait_for_timeout(2000))
        )
        sent = json.loads(sdk.Template.to_json(template))
        assert len(sent["steps"][0].pop("filesHash")) == 64
        return sent

    assert request(sandlot) == request(e2b)


def test_a_builder_becomes_a_dockerfile():
    template = (
        Template()
        .from_template("python")
        .set_user("app")
        .set_envs({"A": r'say "hi" \$5', "B": "1"})
        .copy("a b", "/c", user="app", mode=0o644)
        .pip_install("x")
        .run_cmd("a\nb")
        .set_start_cmd("serve", None)
    )
    assert Template.to_dockerfile(template).splitlines() == [
        "FROM template://python",
        "USER app",
        r'ENV A="say \"hi\" \$5" B=1',
        'COPY --chown=app --chmod=0644 ["a b", "/c"]',
        "USER root",
        "RUN pip install x",
        "USER app",
        r'RUN ["/bin/bash", "-c", "a\nb"]',
        "ENTRYPOINT serve",
    ]


def test_ready_commands_tell_up_from_down(tmp_path):
    def holds(ready):
        return subprocess.run(["sh", "-c", ready.get_cmd()], check=False).returncode == 0

    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = sandlot.wait_for_port(listener.getsockname()[1])
        assert not holds(port)
        listener.listen()
        assert holds(port)
    name = f"-it's {random.randrange(10**6)}"
    checks = sandlot.wait_for_file(tmp_path / name), sandlot.wait_for_process(name)
    assert [*map(holds, checks)] == [False, False]
    (tmp_path / name).symlink_to("/bin/sh")
    with subprocess.Popen([tmp_path / name], stdin=subprocess.PIPE):
        assert [*map(holds, checks)] == [True, True]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda it: it.copy("/etc/passwd", "."), "outside the build's context"),
        (lambda it: it.copy("a/../..", "."), "outside the build's context"),
        (lambda it: it.copy("a", ".", mode="755"), "mode must be a number"),
        (lambda it: it.copy_items([{"src": "a", "dest": "b", "owner": "c"}]), "can have"),
        (lambda it: it.run_cmd([]), "command is an empty list"),
        (lambda it: it.set_envs({"A": 1}), "names to strings"),
        (lambda it: it.add_mcp_server("exa"), "not supported"),
        (lambda it: it.beta_set_dev_container_start("."), "not supported"),
        (lambda it: Template.to_json(it.copy("absent*", ".")), r"py, line \d+: nothing in "),
        (lambda it: Template.to_json(Template()), "what a `from_…` call returns"),
        (lambda it: Template().from_image("a", username="b"), "both a username and a password"),
        (lambda it: Template().from_dockerfile("No.Dockerfile"), "cannot read No.Dockerfile"),
        (lambda it: Template().from_archive("absent.tar"), "absent.tar is not a file"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(sandlot.SandlotException, match=cause):
        mistake(Template().from_base_image())


def test_links_back_to_a_folder_do_not_multiply_the_work_of_a_copy(tmp_path):
    plant(tmp_path, {"x1": "", "a": "->.", "b": "->.", "c": "->."})
    assert packed(copying(tmp_path, "[ab]/x*")) == ["a/", "a/x1", "b/", "b/x1"]
    with pytest.raises(TemplateException, match="in more than 256 ways"):
        packed(copying(tmp_path, "*/" * 20 + "no"))
