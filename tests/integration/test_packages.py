"""Package managers work in a sandbox. These tests alone reach outside, to the registries."""

import pytest

from sandlot import Sandbox


@pytest.mark.parametrize(
    ("install", "use", "expected"),
    [
        ("pip install six==1.16.0", "python -c 'import six; print(six.__version__)'", "1.16.0\n"),
        ("npm install --no-audit is-number@7.0.0", "node -p 'require(\"is-number\")(7)'", "true\n"),
        ("sudo apt-get update && sudo apt-get install -y hello", "hello", "Hello, world!\n"),
    ],
    ids=["pip", "npm", "apt"],
)
def test_a_real_package_installs_and_runs(server, install, use, expected):
    with Sandbox.create() as sandbox:
        sandbox.commands.run(install, timeout=150)
        assert sandbox.commands.run(use).stdout == expected
