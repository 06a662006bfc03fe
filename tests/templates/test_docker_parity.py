"""Each Dockerfile in dockerfiles/ is built by buildah and by Sandlot, and the results compared."""

import io
import posixpath
import re
import tarfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import sandlot
from tests.templates import contexts, images
from tests.templates.buildah import Buildah
from tests.templates.images import file, folder, tar
from tests.templates.registry import Answer, serving

pytestmark = pytest.mark.xdist_group("buildah")  # each worker would have it build every case
DOCKERFILES = Path(__file__).with_name("dockerfiles")
CASES = sorted(path.stem for path in DOCKERFILES.iterdir())
TARGETS = {"stages": "wanted"}
NOT_FILES = ("proc", "sys", "dev")
ADDED_FILES = re.compile(
    r"/(proc|sys|dev|home/user|code|tmp|\.e2b|etc/(hosts|hostname|resolv\.conf|sudoers\.d/user"
    r"|profile\.d/00-sandlot\.sh|sandlot|ssl/certs|ca-certificates))(/.*)?"
)
THEIR_FOLDERS = ("/etc/sudoers.d", "/etc/profile.d", "/etc/ssl")
ACCOUNTS = ("/etc/passwd", "/etc/group", "/etc/shadow")
ADDED_VARIABLES = re.compile(
    r"HOME|USER|LOGNAME|E2B_\w+|SANDLOT_PATH|SSL_CERT_FILE|REQUESTS_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)


class Entry(NamedTuple):
    kind: str
    mode: str
    owner: tuple
    content: str  # or a link's target
    names: tuple = ()  # of a file that has hard links


def _entry(archive, member, path):
    kind = {b"2": "link", b"5": "folder", b"6": "pipe"}.get(member.type, "file")
    content = member.linkname
    if kind == "file":
        raw = archive.extractfile(member).read()
        if path in ACCOUNTS:
            raw = re.sub(rb"(?m)^user:.*\n", b"", raw)
        content = raw.decode("latin-1") if len(raw) < 1000 else images.digest(raw)
    return Entry(kind, f"{member.mode & 0o7777:o}", (member.uid, member.gid), content)


def tree_of(raw):
    """From a tar of the root, without what Sandlot documents that it adds."""
    tree, same = {}, defaultdict(list)
    with tarfile.open(fileobj=io.BytesIO(raw)) as archive:
        for member in archive:
            path = posixpath.normpath("/" + member.name)
            if path != "/" and not ADDED_FILES.fullmatch(path) and path not in THEIR_FOLDERS:
                tree[path] = _entry(archive, member, path)
                same[posixpath.normpath("/" + member.linkname) if member.islnk() else path].append(
                    path
                )
    for names in same.values():
        if len(names) > 1:
            tree |= {path: tree[path]._replace(names=tuple(sorted(names))) for path in names}
    return tree


def variables_of(pairs):
    split = (pair.split("=", 1) for pair in pairs)
    return {name: value for name, value in split if not ADDED_VARIABLES.fullmatch(name)}


def by_buildah(place, dockerfile, context, args, target):
    buildah = Buildah(place)
    options = [f"--output=type=tar,dest={place}/root.tar", f"--target={target or ''}"]
    image = buildah.build(dockerfile, context, args, *options)
    return tree_of((place / "root.tar").read_bytes()), variables_of(buildah.config(image)["Env"])


def by_sandlot(server, dockerfile, context, args, target):
    template = sandlot.Template(context).from_dockerfile(dockerfile, args, target)
    built = sandlot.Template.build(template, f"parity-{dockerfile.stem}", **server.options)
    with sandlot.Sandbox.create(built.template_id, **server.options) as sandbox:

        def run(*argv):
            return sandbox.commands.run(["/bin/busybox", *argv], user="root", text=False).stdout

        tops = [
            f"./{name}" for name in run("ls", "-A", "/").decode().split() if name not in NOT_FILES
        ]
        raw, pairs = run("tar", "-cC", "/", *tops), run("cat", "/proc/self/environ")
    return tree_of(raw), variables_of(pairs.decode().split("\0")[:-1])


@pytest.fixture(scope="module")
def args(registry):
    extra = tar(
        folder("opt"),
        folder("opt/from-image"),
        *(file(f"opt/from-image/{name}", name) for name in ("kept", "deleted")),
    )
    config = {"Env": [f"PATH={images.PATH}", "IN_IMAGE=image"]}
    base = images.image(images.busybox_layer(), extra, config=config)
    config |= {"User": "app", "WorkingDir": "/out", "Shell": ["env", "VIA=shell", "sh", "-c"]}
    parent = images.image(images.busybox_layer(), tar(folder("out", 0o777)), config=config)
    tools = images.image(tar(folder("opt"), file("opt/tool", "tool", 0o750, (3, 4))))
    with serving(
        lambda it: Answer(body=contexts.ARCHIVE if ".tar" in it.path else b"page")
    ) as site:
        yield {
            "BASE": registry.push("parity/base:1", base),
            "TOOLS": registry.push("parity/tools:1", tools),
            "PARENT": registry.push("parity/parent:1", images.as_dockers(parent)),
            "SITE": site.url,
            "GIVEN": "given",
        }


def write(place, case, args):
    """Returns the arguments for a build."""
    context = contexts.write(place / "context", ignoring=case == "ignore")
    # BuildKit expands no variable in COPY --from.
    text = (DOCKERFILES / f"{case}.Dockerfile").read_text().replace("@TOOLS@", args["TOOLS"])
    (dockerfile := place / f"{case}.Dockerfile").write_text(text)
    return dockerfile, context, args, TARGETS.get(case)


@pytest.fixture(scope="module")
def expected(args, tmp_path_factory, request):
    """buildah is slow, so it works ahead of the tests."""

    def build(place, case):
        return by_buildah(place / "buildah", *write(place, case, args))

    selected = [item.name for item in request.session.items if item.module is request.module]
    cases = [case for case in CASES if any(name.endswith(f"[{case}]") for name in selected)]
    with ThreadPoolExecutor(2) as pool:
        futures = {case: pool.submit(build, tmp_path_factory.mktemp(case), case) for case in cases}
        yield lambda case: futures[case].result()
        pool.shutdown(cancel_futures=True)


def assert_same(ours, theirs):
    (tree, variables), (their_tree, their_variables) = ours, theirs
    assert len([path for path in their_tree if path.startswith("/out/")]) > 3
    differences = [
        f"{path!r}: Sandlot has {tree.get(path)}, and buildah {their_tree.get(path)}"
        for path in sorted(tree | their_tree)
        if tree.get(path) != their_tree.get(path)
    ]
    assert not differences, "\n".join(differences)
    assert variables == their_variables


@pytest.mark.parametrize("case", CASES)
def test_builds_what_buildah_builds(case, args, expected, pulling_server, tmp_path):
    assert_same(by_sandlot(pulling_server, *write(tmp_path, case, args)), expected(case))


@pytest.mark.parametrize("case", ["heredocs", "ignore", "variables"])
def test_files_saved_on_windows_build_the_same(case, args, expected, pulling_server, tmp_path):
    dockerfile, context, *rest = write(tmp_path, case, args)
    for path in (dockerfile, *context.glob(".dockerignore")):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    tree, variables = by_sandlot(pulling_server, dockerfile, context, *rest)
    if case == "ignore":  # it copies the .dockerignore too
        path = "/out/all/.dockerignore"
        assert tree[path].content == (context / ".dockerignore").read_bytes().decode("latin-1")
        tree[path] = expected(case)[0][path]
    assert_same((tree, variables), expected(case))


def test_follows_buildkit_where_buildah_does_not(args, pulling_server, tmp_path):
    """In a chroot buildah cannot run a heredoc that begins with #!. Nor does it give a heredoc to
    SHELL, or let one ARG's default use another's from the same line. Docker does all three.

    In Docker each step has a layer, so writing to one of two hard links parts them."""
    (dockerfile := tmp_path / "buildkit.Dockerfile").write_text(
        "ARG BASE A=a B=$A-b\n"
        "FROM $BASE\n"
        "ARG B\n"
        "RUN echo 1 > /one && ln /one /two\n"
        "RUN echo 2 > /two\n"
        "RUN <<END\n"
        "#!/bin/awk -f\n"
        'BEGIN { print ENVIRON["B"] > "/by-awk" }\n'
        "END\n"
        'SHELL ["/bin/env", "VIA=shell", "/bin/sh", "-c"]\n'
        "RUN <<END\n"
        "echo $VIA > /by-shell\n"
        "END\n"
    )
    tree, _ = by_sandlot(pulling_server, dockerfile, tmp_path, args, None)
    assert (tree["/by-awk"].content, tree["/by-shell"].content) == ("a-b\n", "shell\n")
    assert (tree["/one"].content, tree["/two"].content) == ("1\n", "2\n")
