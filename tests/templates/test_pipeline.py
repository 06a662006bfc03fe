"""Steps, the cache, the queue, and builds that fail."""

import gzip
import platform
import subprocess
import uuid

import pytest
from e2b import Sandbox

from tests.harness import eventually
from tests.templates.building import (
    build,
    dockerfile,
    member,
    request,
    start,
    step,
    symlink,
    tar,
    upload,
)


def sh(server, template, script, **options):
    with Sandbox.create(template, **server.options, **options) as sandbox:
        return sandbox.commands.run(script).stdout


def copy(server, source, destination, *members, owner="", mode=""):
    files_hash = upload(server, gzip.compress(tar(*members), mtime=0))
    return step("COPY", source, destination, owner, mode, filesHash=files_hash)


def test_e2bs_steps_mean_what_they_mean_in_e2b(server):
    built = build(
        server,
        step("ENV", "PATH", "/opt/x:$PATH", "RAW", r'"a\n" $(id) a$$b $5 \$A ${UNSET:-$HOME}'),
        copy(server, "one.txt", "renamed", member("one.txt", b"1", uid=5)),
        step("USER", "app"),
        step("WORKDIR", "/srv/deep"),
        copy(server, "src", "code", member("src/a/f", b"2"), symlink("src/l", "/nowhere")),
        copy(server, "lib/*/*.js", "/opt", member("lib/x/y.js"), owner="root:user", mode="0600"),
        step("RUN", 'echo "$(id -un) $PWD ${PATH%%:*}" > ran'),
    )
    with Sandbox.create(built.name) as sandbox:
        said = sandbox.commands.run('id -un; pwd; cat ran; echo "$RAW"').stdout
        files = "~user/renamed . code/a/f code/l /opt/x/y.js"
        said += sandbox.commands.run(f"stat -c '%N %U:%G %a' {files}", user="root").stdout
    assert said.splitlines() == [
        *("app", "/srv/deep", "app /srv/deep /opt/x", r'"a\n" $(id) a$$b $5 $A /home/user'),
        *("'/home/user/renamed' user:user 644", "'.' app:app 755", "'code/a/f' app:app 644"),
        *("'code/l' -> '/nowhere' app:app 777", "'/opt/x/y.js' root:user 600"),
    ]


def test_a_step_keeps_deletions_links_and_capabilities_and_ends_its_processes(server):
    grant = (
        "import os; os.setxattr('/t/a', 'security.capability', bytes([1,0,0,2,0,4]) + bytes(14))"
    )
    built = build(
        server,
        f'mkdir -p /t/old; cp /bin/cat /t/a; ln /t/a /t/b; touch /t/old/x; python -c "{grant}"',
        "rm -r /t/old /usr/share/doc; mkdir /t/old; mv /usr/games /t/; sleep 999 &",
    )
    script = "ls /t/old /usr/share/doc /t/games 2>&1; stat -c %h /t/b; /t/a /proc/self/status | grep CapEff"  # noqa: E501
    assert sh(server, built.name, script).split("\n") == [
        "ls: cannot access '/usr/share/doc': No such file or directory",
        *("/t/games:", "", "/t/old:", "2", "CapEff:\t0000000000000400", ""),
    ]


def test_a_rebuild_redoes_only_the_steps_from_the_first_change(server):
    mark = uuid.uuid4().hex
    steps = [f"echo {n}; : {mark}" for n in "abc"]  # they change no file

    def ran(*steps, **options):
        return "".join(build(server, *steps, **options).said("output"))

    assert ran(*steps) == "abc"
    assert ran(*steps) == ""
    assert ran(steps[0], "echo B", steps[2]) == "Bc"
    assert ran(steps[0], step("RUN", steps[1], "root", force=True), steps[2]) == "bc"
    assert ran(*steps, force=True) == "abc"
    assert ran(steps[0], step("ENV", "A", "1"), *steps[1:]) == "bc"


def test_only_the_files_that_a_step_copies_decide_whether_it_is_redone(server):
    text = f"FROM e2bdev/base\nCOPY a /\nRUN echo a # {uuid.uuid4()}\nCOPY b /\nRUN echo b"

    def ran(a, b, **fields):
        files = member("a", a, **fields), member("b", b, **fields)
        return "".join(build(server, **dockerfile(server, text, *files)).said("output"))

    assert ran(b"1", b"1") == "ab"
    assert ran(b"1", b"1", mtime=99, uid=5) == ""
    assert ran(b"1", b"2") == "b"
    assert ran(b"1", b"2", mode=0o755) == "ab"


def test_a_hundred_steps_work_and_come_from_the_cache_the_second_time(server):
    steps = [
        f"echo {n} >>/log; touch /d/ran{n}; rm -f /d/ran{n - 20}" if n % 10 == 9 else
        step("WORKDIR", f"/d/{n}")
        for n in range(100)
    ]  # fmt: skip
    built = build(server, step("USER", "root"), *steps)
    listing = sh(server, built.name, "ls /d | wc -l; ls /d/ran*; cat /log | wc -l")
    assert listing.split() == ["92", "/d/ran89", "/d/ran99", "10"]
    assert len(build(server, step("USER", "root"), *steps).said("cached")) == 101


def test_an_authority_that_a_template_trusts_is_trusted_beside_the_hosts(server):
    built = build(
        server,
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=corp -keyout /dev/null "
        "-out /usr/local/share/ca-certificates/corp.crt && update-ca-certificates",
        "openssl verify -no-CApath -no-CAstore /usr/local/share/ca-certificates/corp.crt",
    )
    script = 'for x in /usr/local/share/ca-certificates/corp.crt /etc/sandlot/authorities.pem; do grep -m1 -cF "$(sed -n 3p $x)" $SSL_CERT_FILE; done'  # noqa: E501
    assert sh(server, built.name, script).split() == ["1", "1"]


def test_a_linked_folder_of_authorities_stays_a_link(server):
    files = member("etc/pki/certs/own.pem", b"own"), symlink("etc/ssl/certs", "../pki/certs")
    built = build(server, **dockerfile(server, "FROM scratch\nCOPY . /", *files))
    with Sandbox.create(built.name) as sandbox:
        names = [each.name for each in sandbox.files.list("/etc/ssl/certs/")]
        assert sorted(names) == ["ca-certificates.crt", "own.pem"]


def test_what_docker_lets_pass_is_no_fault(server):
    text = f"""FROM --platform=Linux/{platform.machine()} e2bdev/base
        COPY --chmod=$UNSET . /nothing
        RUN echo $http_proxy # {uuid.uuid4()}
    """
    for proxy, output in (("first", ["first", "/"]), ("second", [])):
        body = dockerfile(server, text, args={"http_proxy": proxy})
        assert build(server, step("RUN", "pwd", "nobody"), **body).said("output") == output


def test_an_unchanged_rebuild_of_a_parent_keeps_its_childs_cache(server):
    name = f"t{uuid.uuid4().hex[:8]}"
    for output in ([name], []):
        build(server, f"touch /{name}", name=name)
        assert build(server, f"echo {name}", fromTemplate=name).said("output") == output


def test_a_queued_build_keeps_its_files(start_server):
    server = start_server(max_builds=1)
    first = start(server, "echo begun; sleep 999").follow("begun")
    queued = start(server, copy(server, "a", "/a", member("a"))).follow("waiting for its turn")
    server.api.delete("/sandlot/v1/build-cache").raise_for_status()
    first.cancel()
    assert queued.follow().status == "ready"


def test_the_cache_gives_way_to_a_build_and_to_an_upload(small_disk, start_server):
    server = start_server(parent=small_disk, min_free_disk_mb=60, max_layer_mb=256, disk_mb=64)

    def fill(name, count):
        steps = (f"yes {name} | head -c 30M > /{name}{n}" for n in range(count))
        server.api.delete(f"/templates/{build(server, *steps).name}").raise_for_status()

    fill("old", 6)
    fill("new", 6)
    assert upload(server, bytes(220 << 20))


def test_mounts_of_a_run_are_no_part_of_its_result(server):
    text = """FROM e2bdev/base AS tools
        RUN mkdir /out && echo built > /out/tool
        FROM e2bdev/base
        RUN --mount=type=cache,target=/var/new/cache --mount=source=lock,target=/lock \\
            --mount=from=tools,source=/out,target=/usr/share --network=none \\
            touch /var/new/cache/x && cat /lock /usr/share/* > /seen && ! getent hosts a.test
        COPY --from=template://base /etc/pip.conf /copied
    """
    built = build(server, **dockerfile(server, text, member("lock", b"locked\n")))
    script = "cat /seen; ls -d /lock /var/new /usr/share/tool /usr/share/doc /copied 2>&- || true"
    assert sh(server, built.name, script).split() == [
        "locked",
        "built",
        "/copied",
        "/usr/share/doc",
    ]


def test_a_failed_build_names_its_step_and_leaves_the_last_version_in_use(server):
    good = build(server, "echo good > /version")
    failed = start(server, "echo bad > /version", "echo the cause >&2; exit 3", name=good.name)
    assert failed.failure().splitlines() == [
        "[3/4] RUN echo the cause >&2; exit 3 failed: exit status 3",
        "  | the cause",
    ]
    assert failed.reason["step"] == "2"
    assert sh(server, good.name, "cat /version") == "good\n"
    reply = server.api.post("/sandboxes", json={"templateID": f"{good.name}:{failed.id}"})
    assert (reply.status_code, "its build failed" in reply.text) == (404, True)


def test_a_flood_of_output_is_cut_but_its_end_explains_the_failure(server):
    flood = start(server, "seq 30000; printf '1%%\\r2%%\\r%5000s' end; false")
    assert flood.failure().splitlines()[-2] == "  | 30000"
    assert len(flood.said("output")) == 10_000
    assert "no room for the rest" in flood.log


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("RUN true", "line 1: RUN comes before any FROM"),
        ("FROM a\n\nFETCH b", "line 3: unknown instruction: FETCH"),
        ("FROM a\nONBUILD RUN b", "line 2: ONBUILD is not supported"),
        ("FROM a\nRUN --mount=type=secret,id=a b", "line 2: RUN --mount=type=secret is not"),
        ("FROM a\nRUN \\\n a\nCOPY --parents a b", "line 4: COPY --parents is not supported"),
        ("FROM a\nADD git@host:a.git /", "line 2: ADD of a git repository"),
        ("FROM --platform=linux/s390x a", "line 1: this host builds for linux/"),
        ("FROM a AS b\nCOPY --from=b a b", "line 2: --from=b must name an earlier stage"),
        ("FROM a\nRUN <<END\nb", "line 2: unterminated heredoc"),
        ("FROM $NONE", "line 1: $NONE is empty"),
        ("ARG a=xx\n" + "ARG a=$a$a$a$a\n" * 20 + "FROM a", "line 9: the variable 'a' is"),
        ("FROM a\nCOPY " + "a " * 4000, "line 2: an instruction can have at most"),
        ("# nothing", "Dockerfile"),
    ],
    ids=lambda each: each[:30],
)
def test_what_a_dockerfile_cannot_have_is_refused_with_its_line(server, text, why):
    waiting = request(server)
    reply = server.api.post(f"/v2{waiting.path}", json={"fromDockerfile": {"text": text}})
    assert reply.status_code == (413 if "at most" in why else 400)
    assert why in reply.json()["message"]
    assert why in waiting.failure()


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("COPY gone /", "'gone' was not found"),
        ("COPY a b /etc/passwd", "must end with a slash"),
        ("COPY --chown=nobody2 a /", "no user named 'nobody2'"),
        ("COPY --chmod=u+x a /", "must be octal"),
        ('RUN ["nothing"]', "cannot run 'nothing'"),
        ("ENV A=${B:?needed}", "B: needed"),
        ("ADD http://127.0.0.1:PORT/health /", "caller_allow"),
    ],
)
def test_an_instruction_that_fails_is_named_with_its_line(server, line, why):
    text = "FROM e2bdev/base\n" + line.replace("PORT", str(server.port))
    failure = start(server, **dockerfile(server, text, member("a"), member("b"))).failure()
    assert "(line 2) failed" in failure
    assert why in failure


def test_a_context_cannot_reach_the_host(server, tmp_path):
    (secret := tmp_path / "secret").write_text("the host's")
    for members in (
        [member(f"../../../..{tmp_path}/planted")],
        [member(f"{tmp_path}/planted")],
        [symlink("out", str(tmp_path)), member("out/planted")],
    ):
        body = dockerfile(server, "FROM e2bdev/base\nCOPY . /", *members)
        assert "the build's context was refused" in start(server, **body).failure()
    body = dockerfile(server, "FROM e2bdev/base\nCOPY link /", symlink("link", str(secret)))
    assert "'link' was not found" in start(server, **body).failure()
    # A link in the template leads into the template.
    text = f"FROM e2bdev/base\nRUN ln -s {tmp_path} /out\nCOPY planted /out/"
    built = build(server, **dockerfile(server, text, member("planted", b"inside")))
    assert sh(server, built.name, f"cat {tmp_path}/planted") == "inside"
    assert list(tmp_path.iterdir()) == [secret]


def test_builds_queue_and_can_be_cancelled_or_run_out_of_time(start_server):
    server = start_server(max_builds=1, build_timeout=4)
    first = start(server, "echo begun; sleep 999").follow("begun")
    second, third = (start(server, "sleep 998").follow("waiting for its turn") for _ in range(2))
    for each in (third, first):
        assert each.cancel().status_code == 204
        assert each.failure().splitlines()[0].endswith("it was cancelled")
    assert "longer than 4 s (build_timeout)" in second.failure()
    assert build(server).cancel().status_code == 409
    assert server.machines() == set()


def test_builds_that_share_a_step_run_it_once(server):
    script = f"sleep 0.5; echo {uuid.uuid4()}"
    both = [start(server, script) for _ in range(2)]
    assert sorted(len(each.succeed().said("output")) for each in both) == [0, 1]


@pytest.mark.parametrize("end", ["crash", "stop"])
def test_a_build_that_the_server_did_not_outlive_says_where_it_was(start_server, end):
    server = start_server()
    good = build(server, "echo good > /version")
    cut = start(server, "touch /kept", "echo begun; sleep 999", name=good.name).follow("begun")
    getattr(server, end)()
    server.start()
    assert cut.failure().splitlines() == [
        "[3/4] RUN echo begun; sleep 999 failed: the server stopped during it",
        "  | begun",
    ]
    assert server.machines() == set()
    assert sh(server, good.name, "cat /version") == "good\n"
    assert build(server, "touch /kept").said("cached") == ["cached"]


def test_the_cache_keeps_to_its_budget_and_never_takes_what_is_in_use(start_server):
    server = start_server(build_cache_mb=12, kept_builds=0)

    def cache_mb():
        usage = server.api.get("/sandlot/v1/disk").json()["usage"]
        return next(each["bytes"] >> 20 for each in usage if each["kind"] == "build cache")

    steps = [f"head -c 10M /dev/urandom > /{n}; echo {n}" for n in range(4)]
    oldest = build(server, steps[0], name="t")
    with Sandbox.create("t", **server.options) as sandbox:
        sandbox.pause(keep_memory=False)
        for each in steps[1:]:
            build(server, each, name="t")
        eventually(lambda: server.api.get(f"{oldest.path}/status").status_code == 404)
        eventually(lambda: cache_mb() == 10)
        assert build(server, steps[2]).said("output") == []
        assert build(server, steps[1]).said("output") == ["1"]
        server.api.delete("/sandlot/v1/build-cache").raise_for_status()
        assert cache_mb() == 0
        assert sandbox.connect().files.get_info("/0").size == 10 << 20
    assert sh(server, "t", "ls /[0-9]") == "/3\n"

    for each in server.api.get("/templates").json():
        server.api.delete(f"/templates/{each['templateID']}")
    server.api.delete("/sandlot/v1/build-cache").raise_for_status()
    assert len(list((server.data_dir / "layers").iterdir())) == 1
    backing = subprocess.getoutput("cat /sys/block/loop*/loop/backing_file")
    assert f"{server.data_dir}/scratch/unused" not in backing


def test_a_build_that_would_fill_the_hosts_disk_is_stopped(small_disk, start_server):
    server = start_server(parent=small_disk, min_free_disk_mb=250, max_layer_mb=1024, disk_mb=64)
    writer = "while :; do dd if=/dev/urandom bs=4M count=1 2>&-; sleep 0.03; done | dd of=/big bs=1M iflag=fullblock oflag=direct"  # noqa: E501
    assert "the host's disk is nearly full" in start(server, writer).failure()
    eventually(lambda: start(server, "touch /small").follow().status == "ready")
