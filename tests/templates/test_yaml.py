"""sandlot.yaml: what it asks the server for, its schema, and files as people save them."""

import codecs
import json

import jsonschema
import pytest
import yaml

from sandlot import InvalidArgumentException, Template, TemplateException
from sandlot._shared.template import manifest
from tests import harness

SCHEMA = json.loads((harness.REPO / "spec/sandlot.schema.json").read_text())
FULL = """\
# café
resources: {cpus: 1, memory: 0.5G, max_cpus: 2, max_memory: 1024, free_disk: 1GiB}
ready: {file: /tmp/up}
start: ./run.sh
commands:
  - |
    echo one
    echo two
  - run: id
    user: root
files:
  - src/*.py
  - {from: run.sh, to: /opt/, owner: "app:app", mode: 0755}
workdir: /srv
user: app
packages:
  npm: ["@scope/tool@1"]
  pip: [pandas>=2, "a; touch /x"]
  apt: [jq]
variables:
  VERSION: &version 1.10
  SAME: *version
  DEBUG: on
  COUNTRY: no
  UMASK: 0755
  EMPTY: ""
base:
  image: python:3.10
name: app
"""
VARIABLES = {"VERSION": "1.10", "SAME": "1.10", "DEBUG": "on", "COUNTRY": "no", "UMASK": "0755"}
APT = "apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
STEPS = [
    ["ENV", *(each for pair in VARIABLES.items() for each in pair), "EMPTY", ""],
    ["RUN", f"{APT} jq", "root"],
    ["RUN", "pip install 'pandas>=2' 'a; touch /x'", "root"],
    ["RUN", "npm install -g @scope/tool@1", "root"],
    ["USER", "app"],
    ["WORKDIR", "/srv"],
    ["COPY", "src/*.py", "src/", "", ""],
    ["COPY", "run.sh", "/opt/", "app:app", "0755"],
    ["RUN", "echo one\necho two\n"],
    ["RUN", "id", "root"],
]
SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "markers": lambda text: f"---\n{text}...".encode(),
}
VALID = [
    FULL,
    "name: 2024\nbase:\npackages:\n  pip:\nfiles: []\nuser: null",
    "base: {template: python}\nready: true",
    "base: {dockerfile: Dockerfile, args: {V: 1}, target: app}\nready: {port: 80}",
    "base: {archive: run.sh, image: app}\nready: {url: 'http://localhost'}",
    "ready: {process: nginx}\nfiles: [{from: run.sh, mode: '644'}]",
]
WRONG_SHAPE = {
    "name: a\npackage:": "line 2: the file has no key 'package'\nDid you mean packages?",
    "- a": "line 1: the file must be a mapping",
    "name: My App": "line 1: 'My App' cannot be a name",
    "base: python:3": "line 1: base must be a mapping",
    "base: {}": "line 1: base needs one of",
    "base:\n  image: a\n  template: b": "line 3: base cannot have both image and template",
    "base:\n  image: a\n  target: b": "line 3: base cannot have both image and target",
    "packages:\n  pip: a b": "line 2: pip must be a list",
    "packages:\n  pip:\n    - -r a.txt": "line 3: '-r a.txt' is an option, not a package",
    "variables:\n  - A=1": "line 2: variables must be a mapping",
    "variables:\n  A:": "line 2: A has no value",
    "variables:\n  A B: c": "line 2: 'A B' cannot be a variable's name",
    "commands:\n  - echo a: b": "line 2: an item of commands must be text, but it has `: `",
    "commands:\n  - user: root": "line 2: a command needs `run`",
    "files:\n  - to: /a": "line 2: a file needs `from`",
    "files:\n  - from: a\n    mode: u+x": "line 3: mode must be octal",
    "ready: [ -f /x ]": "line 1: ready must be text, but it is a list",
    "ready: {port: 1, file: x}": "line 1: ready is a command, or has one of",
    "ready:\n  port: 70000": "line 2: port must be a whole number from 1 to 65535",
    "resources:\n  cpus: 1.5": "line 2: cpus: write it as a whole number",
    "resources:\n  memory: lots": "line 2: memory: write it as 512, 512M or 2G",
    'start: " "': "line 1: start is empty",
}
LAUGHS = "".join(f"  A{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 30))
WRONG_TEXT = {
    "": "is empty",
    "base:\n\timage: a": "line 2: there is a tab",
    "name: a\nuser: b\nname: c": "line 3: 'name' is given twice",
    "variables:\n  A: 1\n  A: 2": "line 3: 'A' is given twice",
    "name: a\n---\nname: b": "line 2: it is not valid YAML: expected a single document",
    'name: a\nstart: "x\n\nuser: b': "line 2: it is not valid YAML",
    "commands:\n  - ! test -f x": "line 2: a value that begins with ! is a YAML tag",
    "variables:\n  <<: {A: 1}": "line 2: merge keys are not supported",
    "files:\n  - ../secret": "line 2: '../secret' is outside the build's context",
    "\nbase: {dockerfile: Missing}": "line 2: cannot read ",
    "name: a\nstart: \x1b": "line 2: there is a control character, '\\x1b'",
    "name: a\nuser:\xa0b": "line 2: there is a no-break space",
    "name: a\nstart: caf\udce9": "line 2, is not UTF-8 text",
    "files: &a [*a]": "line 1: an item of files must be a mapping",
    "start: " + "[" * 5000: "line 1: it is nested too deeply",
    f"variables:\n  A0: &a0 x\n{LAUGHS}": "line 3: A1 must be text",
    f"commands: [&a {'x' * 20000}{', *a' * 100}]": "with its aliases expanded",
    "#" * (1 << 20) + "\n": "is larger than 1 MiB",
}


@pytest.fixture
def load(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("src/a.py", "run.sh", "Dockerfile"):
        (tmp_path / name).write_text("FROM scratch\n")

    def load(content, **options):
        content = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        (tmp_path / "sandlot.yaml").write_bytes(content)
        return Template().from_yaml(tmp_path / "sandlot.yaml", **options)

    return load


@pytest.mark.parametrize("form", SAVED)
def test_values_stay_as_typed_and_steps_come_in_a_fixed_order(load, form):
    request = json.loads(Template.to_json(load(SAVED[form](FULL))))
    assert [[step["type"], *step["args"]] for step in request.pop("steps")] == STEPS
    assert request == {
        "fromImage": "python:3.10",
        "force": False,
        "startCmd": "./run.sh",
        "readyCmd": "[ -f /tmp/up ]",
    }


def test_arguments_override_a_dockerfiles_and_are_refused_without_one(load):
    text = "base: {dockerfile: Dockerfile, args: {A: 1, B: 2}, target: one}"
    request = json.loads(Template.to_json(load(text, args={"B": "3"}, target="two")))
    assert request["fromDockerfile"] == {
        "text": "FROM scratch\n",
        "args": {"A": "1", "B": "3"},
        "target": "two",
    }
    with pytest.raises(InvalidArgumentException, match="need a Dockerfile as the base"):
        load("name: a", target="two")
    with pytest.raises(InvalidArgumentException, match="pulls no image"):
        load("base: {template: a}", username="me", password="word")


def test_a_wrong_file_is_refused_with_its_line_and_the_cause(load, tmp_path):
    for text, cause in (WRONG_SHAPE | WRONG_TEXT).items():
        with pytest.raises(TemplateException) as raised:
            load(text)
        assert cause in str(raised.value)
        assert str(raised.value).count(str(tmp_path / "sandlot.yaml")) == 1


def test_the_schema_accepts_and_refuses_what_the_loader_does(load):
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for text in VALID:
        load(text)
        validator.validate(yaml.safe_load(text))
    assert [text for text in WRONG_SHAPE if validator.is_valid(yaml.safe_load(text))] == []


def test_the_schema_has_the_loaders_keys():
    keys = SCHEMA["properties"]
    assert keys.keys() == {"base", *manifest._SECTIONS}
    assert keys["base"]["properties"].keys() == {*manifest._SOURCES, "args", "target"}
    assert keys["resources"]["properties"].keys() == manifest._RESOURCES.keys()
    assert keys["ready"]["anyOf"][1]["properties"].keys() == manifest._CHECKS.keys()
