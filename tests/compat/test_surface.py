"""Our SDK has the names, arguments and defaults of `e2b` and `e2b_code_interpreter`."""

import dataclasses
import enum
import inspect
import re
import subprocess
import sys
from importlib import import_module
from typing import get_type_hints

import e2b
import e2b_code_interpreter
import pytest
from e2b.sandbox.filesystem import filesystem
from e2b.sandbox_async import main as async_main
from e2b.sandbox_sync import main as sync_main
from e2b.template import main as template_main
from e2b_code_interpreter import charts, models

import sandlot
from sandlot import code_interpreter

# For features that docs/compatibility.md lists as refused, and E2B's generated REST client.
ABSENT = re.compile("Iam|Mcp|^ApiClient$|^client$")
ABSENT_MEMBERS = re.compile("iam_token|mcp_(?!server)|^from_dict$")
NAMES = sorted({name for name in e2b.__all__ if not ABSENT.search(name)})
CLASSES = {name: getattr(e2b, name) for name in NAMES if isinstance(getattr(e2b, name), type)}
for _name in ("Commands", "Filesystem", "Pty", "Git"):
    CLASSES |= {_name: getattr(sync_main, _name), f"Async{_name}": getattr(async_main, _name)}
CLASSES |= {
    name: getattr(filesystem, name) for name in ("FileStreamReader", "AsyncFileStreamReader")
}
CLASSES |= {name: getattr(template_main, name) for name in ("TemplateBuilder", "TemplateFinal")}
CLASSES = {name: kind for name, kind in CLASSES.items() if kind.__module__ != "builtins"}
del CLASSES["SandboxNetworkTransformContext"]  # its one field is `iam`
CONFIGS = {"ConnectionConfig", "VolumeConnectionConfig"}
INTERPRETER_CLASSES = {
    name: kind
    for module in (charts, models, e2b_code_interpreter)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__.startswith("e2b_code_interpreter")
}


def members(kind):
    dunders = ("__enter__", "__aenter__", "__iter__", "__aiter__")
    names = {name for name in dir(kind) if not name.startswith("_") or name in dunders}
    return names - {*dir(Exception), *dir(dict), *dir(str)} | names & {*dunders}


def function(kind, name):
    raw = inspect.getattr_static(kind, name)
    return getattr(raw, "method", None) or getattr(raw, "__func__", raw)


def assert_accepts_the_same(ours, theirs):
    mine, wanted = (inspect.signature(each).parameters for each in (ours, theirs))
    for position, (name, parameter) in enumerate(wanted.items()):
        assert (mine[name].kind, mine[name].default) == (parameter.kind, parameter.default), name
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert list(mine)[position] == name
    assert all(mine[name].default is not inspect.Parameter.empty for name in mine.keys() - wanted)
    assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs)


def test_every_name_is_exported():
    assert [name for name in NAMES if name not in sandlot.__all__] == []
    assert sandlot.ALL_TRAFFIC == e2b.ALL_TRAFFIC
    for name in (name for name in NAMES if inspect.isfunction(getattr(e2b, name))):
        assert_accepts_the_same(getattr(sandlot, name), getattr(e2b, name))
    assert_accepts_the_same(sandlot.Template.__init__, e2b.Template.__init__)
    assert sandlot.get_signature("p", "read", None, "t") == e2b.get_signature(
        "p", "read", None, "t"
    )


def test_every_name_of_the_code_interpreter_is_exported():
    public = {name for name in vars(e2b_code_interpreter) if name[0] != "_"}
    public -= {name for name in public if inspect.ismodule(getattr(e2b_code_interpreter, name))}
    assert [name for name in public - {*code_interpreter.__all__} if not ABSENT.search(name)] == []
    for theirs in (charts, models):
        ours = import_module(theirs.__name__.replace("e2b_", "sandlot."))
        assert vars(theirs).keys() & {*sandlot.__all__} - {*vars(ours)} <= {*NAMES}


@pytest.mark.parametrize("name", ["Sandbox", "AsyncSandbox"])
def test_only_the_code_interpreters_sandboxes_default_to_its_template(name):
    wanted = getattr(e2b_code_interpreter, name).default_template
    bound = getattr(code_interpreter.E2B(api_key="key"), name)
    assert getattr(code_interpreter, name).default_template == bound.default_template == wanted
    assert issubclass(bound, getattr(code_interpreter, name))
    assert bound._bound == {"api_key": "key"}
    assert getattr(sandlot.E2B(), name).default_template == "base"


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - CONFIGS))
def test_a_class_has_the_same_shape(name):
    assert_has_the_same_shape(getattr(sandlot, name), CLASSES[name])


@pytest.mark.parametrize("name", sorted(INTERPRETER_CLASSES))
def test_a_class_of_the_code_interpreter_has_the_same_shape(name):
    ours, theirs = getattr(code_interpreter, name), INTERPRETER_CLASSES[name]
    assert_has_the_same_shape(ours, theirs)
    assert [each for each in dir(theirs) if "_repr_" in each and not hasattr(ours, each)] == []
    if theirs.__module__ == charts.__name__ and not issubclass(theirs, enum.Enum):
        assert {*ours._fields} == get_type_hints(theirs).keys()
        assert {kind.__name__ for kind in theirs.__mro__} <= {k.__name__ for k in ours.__mro__}


def assert_has_the_same_shape(ours, theirs):
    if issubclass(theirs, enum.Enum):
        assert {m.name: m.value for m in ours} == {m.name: m.value for m in theirs}
        assert issubclass(ours, str) == issubclass(theirs, str)
        return
    if issubclass(theirs, dict):
        assert theirs.__annotations__.keys() <= ours.__annotations__.keys()
        return
    if issubclass(theirs, Exception):
        ancestors = {each.__name__ for each in ours.__mro__}
        assert ancestors >= {"SandlotException", *(each.__name__ for each in theirs.__mro__)}
        assert issubclass(ours, sandlot.SandboxException) == issubclass(
            theirs, e2b.SandboxException
        )
    elif dataclasses.is_dataclass(theirs):
        mine, wanted = (inspect.signature(each).parameters for each in (ours, theirs))
        in_order = [name for name, x in wanted.items() if x.kind is x.POSITIONAL_OR_KEYWORD]
        wanted = wanted.keys() - {"kwargs"}  # for fields that it does not know
        assert list(mine)[: len(in_order)] == in_order
        assert wanted <= mine.keys()
        assert all(mine[each].default is not mine[each].empty for each in mine.keys() - wanted)

    for member in sorted(members(theirs)):
        if ABSENT_MEMBERS.search(member):
            continue
        assert hasattr(ours, member), member
        if inspect.isfunction(wanted := function(theirs, member)):
            assert_accepts_the_same(function(ours, member), wanted)
            by_id = (
                hasattr(inspect.getattr_static(kind, member), "method") for kind in (ours, theirs)
            )
            assert len(set(by_id)) == 1, member


@pytest.mark.parametrize("half", ["", "Async"])
def test_calls_that_differ_on_the_class_have_both_forms(half):
    ours, theirs = (getattr(sdk, f"{half}Volume") for sdk in (sandlot, e2b))
    assert_accepts_the_same(ours.__init__, theirs.__init__)
    for name in ("list", "get_info"):
        assert_accepts_the_same(getattr(ours, name), getattr(theirs, name))
        assert_accepts_the_same(*(getattr(kind("id", "name"), name) for kind in (ours, theirs)))
    ours, theirs = (getattr(sdk, f"{half}Sandbox") for sdk in (sandlot, e2b))
    assert_accepts_the_same(ours.list_snapshots, theirs._cls_list_snapshots)


@pytest.mark.parametrize("name", [name for name in sandlot.__all__ if name.startswith("Async")])
def test_every_public_call_of_both_halves_has_a_docstring(name):
    kinds = [getattr(sandlot, each, None) for each in (name, name.removeprefix("Async"))]
    for kind in (kind for kind in kinds if isinstance(kind, type)):
        calls = [each for each in members(kind) if inspect.isfunction(function(kind, each))]
        assert [each for each in calls if each[0] != "_" and not function(kind, each).__doc__] == []


@pytest.mark.parametrize("door", ["sandlot", "sandlot.code_interpreter"])
def test_the_front_door_imports_nothing_heavy(door):
    program = f"import sys; from {door} import Sandbox; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"asyncio", "protobuf", "ssl", "rich", "sandlot.server", "sandlot._shared.template"}
    heavy |= {"sandlot.code_interpreter.models"}
    assert heavy & set(loaded) == set()
