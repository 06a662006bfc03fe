"""Building and managing templates through our SDK."""

import asyncio
import os
import tarfile
import uuid
from contextlib import closing

import pytest

import sandlot
from sandlot import (
    AsyncTemplate,
    BuildException,
    DockerfileSyntaxError,
    FileUploadException,
    Sandbox,
    Template,
    TemplateException,
    TemplateNotFoundException,
)
from tests.faults.proxy import Fault, FaultyProxy


@pytest.fixture
def name(server):
    name = f"sdk-{uuid.uuid4().hex[:8]}"
    yield name
    for each in (name, f"{name}-copy"):
        Template.delete(each)


def base(context=None):
    return Template(context).from_base_image()


def output(template, command):
    with Sandbox.create(template) as sandbox:
        return sandbox.commands.run(command).stdout


def kinds(log):
    return [each.kind for each in log if each.kind in ("step", "cached")]


def test_steps_reach_the_sandbox_and_a_rebuild_redoes_only_what_changed(name, tmp_path):
    (tmp_path / "app").mkdir()
    for file in ("app/main.txt", "app/skipped.log", "run me"):
        (tmp_path / file).write_text(f"{name} {file}\n")
    (tmp_path / ".dockerignore").write_text("**/*.log")
    template = (
        base(tmp_path)
        .set_envs({"WORD": "it's"})
        .set_workdir("/srv/app")
        .copy("run me", "/opt/", user="root", mode=0o700, gzip=True)
        .copy("app", ".")
        .run_cmd("echo $WORD > ./-made; echo said so")
        .rename("-made", "a $b")
    )
    first, second, third = [], [], []
    Template.build(template, name, cpu_count=1, memory_mb=256, on_build_logs=first.append)
    assert (type(first[0]), type(first[-1])) == (sandlot.LogEntryStart, sandlot.LogEntryEnd)
    assert ("output", "said so") in [(each.kind, each.message) for each in first]
    assert output(name, "pwd; ls; cat a*; stat -c '%U %a' /opt/run*").splitlines() == [
        *("/srv/app", "a $b", "main.txt", "it's", "root 700")
    ]
    size = Template.get_info(name).default_build
    assert (size.cpu_count, size.memory_mb) == (1, 256)

    os.utime(tmp_path / "run me", (1, 1))
    Template.build(template, name, on_build_logs=second.append)
    assert [each.message for each in second if each.kind == "output" or "Upl" in each.message] == []

    (tmp_path / "app/main.txt").write_text("changed")
    Template.build(template, name, on_build_logs=third.append)
    assert kinds(third)[-6:] == ["step", "cached", "step", "step", "step", "step"]
    assert output(name, "cat main.txt") == "changed"


def test_a_dockerfile_takes_args_a_target_linked_files_and_further_steps(name, tmp_path):
    (tmp_path / "v2").mkdir()
    (tmp_path / "v2/conf").write_text("linked\n")
    (tmp_path / "current").symlink_to("v2")
    lines = [
        "FROM e2bdev/base AS wanted",
        "ARG WORD",
        "COPY current/conf /conf",
        'ENV SAID="$WORD é"',
        "FROM wanted",
        "RUN false",
    ]
    (tmp_path / "Dockerfile").write_text("\r\n".join(lines), "utf-16")
    template = Template(tmp_path).from_dockerfile(tmp_path / "Dockerfile", {"WORD": "hi"}, "wanted")
    Template.build(template.run_cmd("echo $SAID >> /conf", user="root"), name)
    assert output(name, "cat /conf") == "linked\nhi é\n"


def test_what_cannot_be_built_leaves_nothing_on_the_server(name, tmp_path):
    with pytest.raises(DockerfileSyntaxError, match="COPPY") as raised:
        Template.build(Template().from_dockerfile("FROM e2bdev/base\n\nCOPPY a b"), name)
    assert raised.value.line == 3
    with pytest.raises(FileUploadException, match="matches 'absent'"):
        Template.build(base(tmp_path).copy("absent", "."), name)
    with pytest.raises(BuildException, match="name") as raised:
        Template.build(base(), "not a name")
    assert raised.value.code == "invalid_argument"
    assert not Template.exists(name)
    assert not Template.delete(name)
    for call in (Template.get_info, Template.get_tags, Template.publish, Template.cancel_build):
        with pytest.raises(TemplateNotFoundException):
            call(name)


def test_a_failure_names_the_step_and_has_its_last_output(name):
    good = Template.build(base(), name)
    template = base().set_envs({"A": "b"}).run_cmd(r"seq 250; printf '\e[31mred\a\n'; exit 7")
    log = []
    with pytest.raises(BuildException, match=r"(?s)seq 250.*7.*\| 250\n") as raised:
        Template.build(template, name, on_build_logs=log.append)
    assert (raised.value.step, raised.value.output[-2:]) == ("2", ["250", r"red\x07"])
    assert raised.value.message.endswith("exit 7 failed: exit status 7")
    assert f"{__file__}, line " in raised.value.hint
    said = [each.message for each in log if each.kind == "output"]
    assert said == [*map(str, range(1, 251)), "red\a"]
    assert Template.get_info(name).default_build.build_id == good.build_id
    assert [each.status for each in Template.list_builds(name, limit=1)] == ["error", "ready"]


async def test_cancelling_the_task_cancels_a_build_but_not_one_that_it_only_follows(name):
    async def interrupt(call):
        running = asyncio.Event()
        task = asyncio.create_task(call(lambda entry: entry.message == "go" and running.set()))
        await asyncio.wait_for(running.wait(), 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    slow = AsyncTemplate().from_base_image().run_cmd("echo go; sleep 100")
    await interrupt(lambda log: AsyncTemplate.build(slow, name, on_build_logs=log))
    with pytest.raises(BuildException, match="cancelled"):
        await AsyncTemplate.wait_for_build(name)

    build = await AsyncTemplate.build_in_background(slow, name)
    await interrupt(lambda log: AsyncTemplate.wait_for_build(build, log))
    assert (await AsyncTemplate.get_build_status(build)).status == "building"
    assert await AsyncTemplate.cancel_build(f"{name}:{build.build_id}")
    with pytest.raises(BuildException, match="cancelled"):
        await AsyncTemplate.wait_for_build(build)


def test_a_bound_client_tags_publishes_and_lists(server, name, monkeypatch):
    ours = sandlot.Sandlot(api_url=server.url, api_key=server.key).Template
    with monkeypatch.context() as patch:
        patch.setenv("SANDLOT_URL", "http://127.0.0.1:1")
        old = ours.build(base().set_envs({"V": "1"}), name, tags=["default", "v1"])
        new = ours.build(base().set_envs({"V": "2"}), name)
        assert not ours.cancel_build(name)
        assert ours.assign_tags(name, "v2").build_id == new.build_id
        tags = {each.tag: each.build_id for each in ours.get_tags(name)}
        assert tags == {"v1": old.build_id, "v2": new.build_id, "default": new.build_id}
        assert [each.build_id for each in ours.list_builds(name, tags=["v1"])] == [old.build_id]
        ours.remove_tags(name, "v2")
        assert {each.tag for each in ours.get_tags(old.template_id)} == {"default", "v1"}

        assert ours.publish(name) == ours.get_info(name).names
        [listed] = [each for each in ours.list(limit=1) if each.template_id == old.template_id]
        assert (listed.public, listed.build_id, listed.build_count) == (True, new.build_id, 2)
        ours.unpublish(name)
        assert not ours.get_info(name).public
    with Sandbox.create(f"{name}:v1") as sandbox:
        assert sandbox.commands.run("echo $V").stdout == "1\n"
        with pytest.raises(TemplateException, match="sandbox"):
            Template.delete(name)


def test_a_build_and_its_export_survive_a_broken_connection_at_each_request(server, name, tmp_path):
    (tmp_path / "data").write_bytes(content := os.urandom(3 << 20))
    dockerfile = "FROM scratch\nCOPY data /data"
    with closing(FaultyProxy(server.port)) as proxy:
        options = {"api_url": proxy.url, "retries": sandlot.RetryPolicy(backoff=0.001)}
        lost, cut = Fault("reset"), Fault("reset", "request", 2 << 20)
        proxy.faults += [lost, None, lost, None, lost, None, cut, None, lost, None, lost]
        Template.build(Template(tmp_path).from_dockerfile(dockerfile), name, **options)
        proxy.faults.append(Fault("reset", at=1 << 20))
        Template.export_to(name, tmp_path / "out.tar", **options)
        assert proxy.spoiled == 7
    assert Template.get_info(name).build_count == 1

    Template.build(Template().from_archive(tmp_path / "out.tar"), f"{name}-copy")
    with Sandbox.create(f"{name}-copy") as sandbox:
        assert sandbox.files.read("/data", "bytes") == content


def test_a_failed_export_keeps_the_old_file_and_another_tar_is_not_imported(name, tmp_path):
    tarfile.open(file := tmp_path / "out.tar", "w").close()
    with pytest.raises(TemplateNotFoundException):
        Template.export_to(name, file)
    assert ([*tmp_path.iterdir()], file.stat().st_size) == ([file], tarfile.RECORDSIZE)
    with pytest.raises(TemplateException, match="not an exported template"):
        Template.import_from(file, name)
