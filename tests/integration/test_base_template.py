"""The base template feels like an ordinary machine."""

import io
import zipfile

import pytest
from e2b import Sandbox


@pytest.fixture(scope="module")
def shared(server):
    with Sandbox.create(cpu_count=1, memory_mb=512) as sandbox:
        yield sandbox


MULTIPROCESSING = "import multiprocessing as m; print(sum(m.Pool(2).map(abs, [-1, -2])))"
LISTEN = (
    "import socket as s; a = s.create_server(('localhost', 80)); "
    "s.create_connection(('localhost', 80)); print(s.gethostbyname(s.gethostname()))"
)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("whoami; pwd; sudo whoami", "user\n/home/user\nroot"),
        ("nproc; grep -c ^processor /proc/cpuinfo", "1\n1"),
        ("python -c 'import os; print(os.cpu_count())'", "1"),
        (
            "node -p '[os.cpus().length, os.availableParallelism(), os.totalmem() >> 20] + []'",
            "1,1,512",
        ),
        ("df -m --output=size /dev/shm | tail -1 | tr -d ' '", "256"),
        (f"python -c '{MULTIPROCESSING}'", "3"),
        (f'python -c "{LISTEN}"', "127.0.1.1"),
        ("printf 'é€' | wc -m; python -c 'print(\"é\".upper())'", "2\nÉ"),
        ("echo 'int main(){return 0;}' | c++ -xc++ - -o /tmp/a && /tmp/a && echo built", "built"),
        ("git init -q -b main repo && git -C repo branch --show-current", "main"),
        ("curl -s file:///.e2b | grep TEMPLATE_ID", "TEMPLATE_ID=base"),
        ("python -m venv env && env/bin/pip list --format=freeze | cut -d= -f1", "pip"),
        ("sudo mv /usr/share/perl5 /opt/moved && ls -d /opt/moved", "/opt/moved"),
        ("ps -o comm= -p 1", "sandlot-agent"),
    ],
)
def test_everyday_commands_work_quietly(shared, command, output):
    result = shared.commands.run(command)
    assert (result.stdout.strip(), result.stderr) == (output, "")


def test_pip_installs_a_package_and_its_script_as_user(shared):
    wheel, info = io.BytesIO(), "hello-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("hello.py", "def main(): print('hello')")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/entry_points.txt", "[console_scripts]\nhello = hello:main\n")
        archive.writestr(f"{info}/RECORD", "")
    shared.files.write("hello-1-py3-none-any.whl", wheel.getvalue())

    result = shared.commands.run("pip install -q --no-index hello-1-py3-none-any.whl && hello")
    assert (result.stdout, result.stderr) == ("hello\n", "")


def test_npm_installs_a_global_package_as_user(shared):
    shared.files.write("hi/package.json", '{"name": "hi", "version": "1.0.0", "bin": "hi.js"}')
    shared.files.write("hi/hi.js", "#!/usr/bin/env node\nconsole.log('hi')")
    assert shared.commands.run("npm install -g --offline --silent ./hi && hi").stdout == "hi\n"
