"""Templates that are built in either runtime, or started in the other."""

import pytest

from tests.operation.support import refused
from tests.runtimes.support import BOTH, HOST_KERNEL, ask_for, run, runtime_of
from tests.templates.building import build

BEFORE = """mkdir -p /t/{replaced,emptied,kept,moved}/sub; cd /t
touch gone {replaced,emptied,kept,moved}/sub/old became-folder; echo old >edited"""
STEP = r"""set -e; uname -r >/kernel; cd /t
rm -r gone replaced emptied/sub became-folder; mkdir replaced became-folder; touch replaced/new
mv moved elsewhere; echo new >>edited; echo one >linked; ln linked kept/link; ln -s ../x pointer
mkfifo pipe; seq 200000 >large; touch owned; chown 1234:5678 owned; chmod 4750 owned
touch $'new\nline' $'\xff' 'é =x' ./-dash $(printf 'n%.0s' {1..255}); touch -d @1000 edited
touch capable; python3 -Sc 'import os, struct
os.setxattr("capable", "user.note", b"a\0\n=b")
os.setxattr("capable", "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))'"""
SURVEY = r"""cd /t; export LC_ALL=C
find . -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %n %s %l\n' | sort | cat -v
cat edited; md5sum large; stat -c %Y edited; python3 -Sc 'import os
for name in sorted(os.listxattr("capable")): print(name, os.getxattr("capable", name)[4:8])'"""


def test_a_step_gives_the_same_files_in_both_and_a_vms_template_needs_a_vm(server, create):
    parent = build(server, BEFORE).name
    names = [build(server, STEP, fromTemplate=parent, shape={"isolation": x}).name for x in BOTH]
    container, vm = sandboxes = [create(name, isolation=None) for name in names]
    assert tuple(map(runtime_of, sandboxes)) == BOTH
    assert run(container, "cat /kernel") == HOST_KERNEL != run(vm, "cat /kernel")
    refused(ask_for(server, names[1], isolation="container"), 400, "template requires microvm")

    found = run(vm, SURVEY, "root")
    assert found == run(container, SURVEY, "root")
    for line in ("./linked f 644 0:0 2 4", "./owned f 4750 1234:5678", "security.capability"):
        assert line in found
    assert [x for x in found.split() if x.endswith("/old")] == [
        "./elsewhere/sub/old",
        "./kept/sub/old",
    ]


@pytest.mark.parametrize("isolation", BOTH)
def test_sandboxes_begin_with_the_memory_of_the_start_command(server, create, isolation):
    start = "id=$(cat /proc/sys/kernel/random/uuid); mkfifo id; while :; do echo $id >id; done"
    built = build(server, startCmd=start, readyCmd="test -p id", shape={"isolation": isolation})
    first, second = create(built.name, isolation=isolation), create(built.name, isolation=isolation)
    assert runtime_of(first) == isolation
    assert run(first, "head -1 id") == run(second, "head -1 id") != ""


def test_a_template_with_more_layers_than_plain_disks_boots_and_hibernates(server, create):
    built = build(server, *(f"echo {n} >>/all; touch /layer-{n}" for n in range(21)))
    sandbox = create(built.name)
    assert int(run(sandbox, "ls /sys/bus/pci/drivers/virtio-pci | grep -c ^0000")) > 1
    sandbox.pause(hibernate=True)
    script = "echo 3 >/proc/sys/vm/drop_caches; ls /layer-* | wc -l; tail -1 /all; python3 -V"
    assert run(sandbox.connect(), script, "root").split()[:3] == ["21", "20", "Python"]
