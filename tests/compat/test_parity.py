"""The Python and TypeScript SDKs have the same operations, and read the same files alike."""

import enum
import inspect
import json
import random
import re
import subprocess

import sandlot
from sandlot._shared.template.context import Selection, ignored_in
from sandlot._shared.template.patterns import of_builder
from sandlot.exceptions import SandlotException
from tests import harness

PACKAGE = harness.REPO / "sdk-js"
# The classes whose methods are operations, where TypeScript has another name for one.
CLASSES = {
    **dict.fromkeys(
        """Sandbox Commands CommandHandle CommandInputHandle Pty Filesystem WatchHandle Git Forward
        Volume Secret SandboxPaginator SnapshotPaginator SecretPaginator TemplatePaginator
        TemplateBuildPaginator TemplateBuilder ReadyCmd Result Execution Team ApiKey Webhook Events
        EventStream EventPaginator History HistoryPaginator""".split()  # noqa: SIM905
    ),
    "Template": "TemplateBase",
}
# Where E2B's two SDKs differ, each of ours follows its own.
RENAMED = {"Pty.sendstdin": "Pty.sendinput"}
# Python's sync watch is polled, and its files are read through a class, not a web stream.
ONLY_PYTHON = {"WatchHandle.getnewevents", "FileStreamReader", "GuestUnresponsiveError"}
ONLY_TYPESCRIPT = {"Sandbox.getfullinfo", "Result.tojson", "CommandError", "FilesystemError"}

# Private methods are told by the declarations, since nothing marks them at run time.
SURFACE = """
const ts = require('typescript')
const entry = 'dist/cjs/index.d.ts'
const program = ts.createProgram([entry], { noLib: true, types: [] })
const checker = program.getTypeChecker()
const surface = {}
for (const exported of checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(entry)))) {
  const symbol = exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported
  if (symbol.flags & ts.SymbolFlags.Function) surface[exported.name] = null
  if (!(symbol.flags & ts.SymbolFlags.Class)) continue
  surface[exported.name] = [checker.getTypeOfSymbol(symbol), checker.getDeclaredTypeOfSymbol(symbol)]
    .flatMap((type) => type.getProperties())
    .filter(({ flags, name }) => flags & ts.SymbolFlags.Method && /^[a-z]/.test(name))
    .filter((each) => !(ts.getCombinedModifierFlags(each.declarations[0]) & ts.ModifierFlags.NonPublicAccessibilityModifier))
    .map(({ name }) => name)
}
return surface
"""  # noqa: E501


def node(body, given=None):
    """What a function's body returns, given `input`."""
    program = f"(async (input) => {{{body}}})(JSON.parse(fs.readFileSync(0)))"
    program += ".then((result) => console.log(JSON.stringify(result)))"
    command = ["node", "-e", program]
    return json.loads(
        subprocess.check_output(command, cwd=PACKAGE, input=json.dumps(given).encode())
    )


def plain(name):
    return name.replace("_", "").lower()


def python_methods(name):
    kinds = [getattr(sandlot, each, None) for each in (name, f"Async{name}")]
    if name == "Template":  # in TypeScript, as in E2B's, one object has the bases and the steps
        kinds.append(sandlot.TemplateBuilder)
    for kind in filter(None, kinds):
        yield from (each for each in dir(kind) if each[0] != "_" and callable(getattr(kind, each)))


def test_neither_has_an_operation_that_the_other_lacks():
    surface = node(SURFACE)
    python, typescript = set(), set()
    for name, other in CLASSES.items():
        python |= {f"{name}.{plain(each)}" for each in python_methods(name)}
        typescript |= {f"{name}.{plain(each)}" for each in surface[other or name]}
    for name in sandlot.__all__:
        value = getattr(sandlot, name)
        if inspect.isfunction(value):
            python.add(plain(name))
        elif isinstance(value, type) and issubclass(value, Exception):
            python.add(name.replace("Exception", "Error"))
        elif isinstance(value, type) and has_operations(value):
            python.add(name.removeprefix("Async"))
    for name, methods in surface.items():
        if methods is None:
            typescript.add(plain(name))
        elif name.endswith("Error") and name != "ExecutionError":
            typescript.add(name)
    python -= {*CLASSES, *CLASSES.values(), "ConnectionConfig", "VolumeConnectionConfig"}
    python = {RENAMED.get(each, each) for each in python}
    assert len(python & typescript) > 200
    assert (python - typescript, typescript - python) == (ONLY_PYTHON, ONLY_TYPESCRIPT)

    unlisted = {name for name, methods in surface.items() if methods and methods != ["toString"]}
    assert unlisted - {*CLASSES, *CLASSES.values()} == {"ConnectionConfig", "default"}


def has_operations(kind):
    """A class of data can turn itself into JSON, and no more."""
    if issubclass(kind, bytes | dict | str | tuple | enum.Enum):
        return False
    methods = {name for name, _ in inspect.getmembers(kind, callable) if name[0] != "_"}
    return bool(methods - {"to_json", "to_dict", "from_json"})


def test_the_npm_package_has_the_one_version():
    assert node("return [require('.').VERSION, require('./package.json').version]") == (
        [sandlot.__version__] * 2
    )


YAML = [
    "name: a:v1\nresources: {cpus: 2, memory: 1.5G, max_memory: 2048 MiB}",
    "base:\n  image: python:3.13\nuser:\nvariables:\n  A: 1.10\n  B: on\n  C: ''\n  D: ~",
    'base: {template: node}\npackages:\n  npm: [a]\n  pip: ["b>=2", "it\'s"]\n  apt: [c]',
    "files:\n- a.txt\n- sub/*.txt\n- '*.txt'\n- {from: sub, to: /x, owner: 'a:b', mode: 0755}",
    "workdir: &w /app\ncommands:\n- *w\n- run: |\n    a\n    b\n  user: root",
    "base: {dockerfile: Dockerfile, args: {A: b}, target: t}\nstart: serve\nready: {port: 80}",
    *(f"ready:\n  {check}" for check in ("url: http://a/?b=c", "file: a b", "process: x")),
    "\ufeffname: a\r\nready: test -e x\r\n",
    # Each of these is wrong.
    *("", "- a", "name: a\nnme: b", "name: a\nname: b", "name: a b", "\nuser: !x y", "user: *x"),
    *("user: a\ncommands:\n- echo a: b", "commands: a", "variables:\n  A:", "variables:\n  1: a"),
    *("name: a\n\tuser: b", "user:\xa0a", "user: a\n\x07", "<<: {user: a}", "start: [a]"),
    *("base: {}", "base:\n  image: a\n  template: b", "packages:\n  pip:\n  - -e", "ready: {}"),
    *("files:\n- ../a", "files:\n- to: a", "files:\n- {from: a, mode: 9}", "ready:\n  port: 0"),
    *("resources:\n  memory: lots", "user: " + "[" * 5000),
]


def test_both_read_a_sandlot_yaml_alike(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("a.txt", "sub/b.txt"):
        (tmp_path / name).write_text("x")
    (tmp_path / "Dockerfile").write_text("FROM a AS t")
    paths = [str(tmp_path / f"{number}.yaml") for number in range(len(YAML))]
    for path, text in zip(paths, YAML, strict=True):
        (tmp_path / path).write_bytes(text.encode())

    def in_python(path):
        try:
            recipe = (builder := sandlot.Template().from_yaml(path))._recipe
        except sandlot.TemplateException as error:
            return error.message
        return [sandlot.Template.to_json(builder), recipe.name, recipe.resources]

    def comparable(outcome):
        if isinstance(outcome, str):
            return re.match(r"\S+yaml(, line \d+)?", outcome)[0]
        return [json.loads(re.sub('"[0-9a-f]{64}"', '"hash"', outcome[0])), *outcome[1:]]

    body = """
    const { Template, TemplateError } = require('.')
    return Promise.all(input.map(async (path) => {
      try {
        const builder = Template().fromYaml(path)
        const { name, resources } = require('./dist/cjs/template/recipe.js').recipeOf(builder)
        return [await Template.toJSON(builder), name, resources]
      } catch (error) {
        if (error instanceof TemplateError) return error.message
        throw error
      }
    }))"""
    outcomes = node(body, paths)
    assert [isinstance(each, str) for each in outcomes] == [False] * 10 + [True] * (len(YAML) - 10)
    for text, path, outcome in zip(YAML, paths, outcomes, strict=True):
        assert comparable(outcome) == comparable(in_python(path)), text


def test_both_write_the_same_steps():
    """So that each finds the other's in the build cache."""
    ours = (
        sandlot.Template()
        .from_image("a")
        .set_envs({"A": 'b "c" \\$d'})
        .remove(["-a", "it's"], force=True, recursive=True)
        .rename("a b", "é", user="root")
        .make_dir("a", mode=0o700)
        .git_clone("u", "p", branch="b", depth=1)
        .pip_install(g=False)
        .bun_install("a", dev=True)
        .apt_install("a", fix_missing=True)
        .skip_cache()
        .run_cmd(["a", "b\nc"], user="x")
        .copy("package.json", "a b", user="u", mode=0o644)
        .set_start_cmd("s", sandlot.wait_for_timeout(1500))
    )
    ours._recipe.context = PACKAGE
    body = r"""
    const { Template, waitForTimeout } = require('.')
    const template = Template({ fileContextPath: '.' }).fromImage('a').setEnvs({ A: 'b "c" \\$d' })
      .remove(['-a', "it's"], { force: true, recursive: true }).rename('a b', 'é', { user: 'root' })
      .makeDir('a', { mode: 0o700 }).gitClone('u', 'p', { branch: 'b', depth: 1 })
      .pipInstall(undefined, { g: false }).bunInstall('a', { dev: true })
      .aptInstall('a', { fixMissing: true }).skipCache().runCmd(['a', 'b\nc'], { user: 'x' })
      .copy('package.json', 'a b', { user: 'u', mode: 0o644 })
      .setStartCmd('s', waitForTimeout(1500))
    return [JSON.parse(await Template.toJSON(template, false)), Template.toDockerfile(template)]"""
    request = json.loads(sandlot.Template.to_json(ours))
    del request["steps"][-1]["filesHash"]
    assert node(body) == [request, sandlot.Template.to_dockerfile(ours)]


def test_both_take_the_same_files_from_a_context(tmp_path):
    choose = random.Random(1)
    names = ["a", "b", "ab", "a.log", ".c", "é"]
    for path in (f"{one}/{two}/{leaf}" for one in names[:3] for two in "ab" for leaf in names):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
        (tmp_path / path).parent.with_name("a.log").touch()
    (tmp_path / "link").symlink_to("a/b")
    pieces = [*names, "*", "*", "**", "**", "?", "a*", "*.log", "[a-b]", "[^a]", "**.log", "\\a"]

    def pattern(*more):
        return "/".join(choose.choices([*pieces, *more], k=choose.randint(1, 3)))

    def line():
        return choose.choice(["", "", "!", "/", " ", "! ", "./", "#"]) + pattern(".", "") + " "

    cases = [
        (pattern("link") if number % 2 else ".", [line() for _ in range(choose.randint(0, 4))])
        for number in range(400)
    ]
    cases += [(".", [bad]) for bad in ("[", "!", "a\\", "[b-a]")]

    def in_python(source, lines):
        try:
            selection = Selection(tmp_path, ignored_in(tmp_path, None, lines), "keep")
        except SandlotException:
            return None
        selection.add(of_builder(source))
        return sorted(selection.entries)

    body = """
    const { Selection, ignoredIn } = require('./dist/cjs/template/context.js')
    const { ofBuilder } = require('./dist/cjs/template/patterns.js')
    return Promise.all(input.cases.map(async ([source, lines]) => {
      const selection = new Selection(input.root, ignoredIn(input.root, undefined, lines), 'keep')
      await selection.add(ofBuilder(source))
      return [...selection.entries.keys()].sort()
    }).map((each) => each.catch(() => null)))"""
    taken = node(body, {"root": str(tmp_path), "cases": cases})
    assert len({str(each) for each in taken}) > 50
    for case, files in zip(cases, taken, strict=True):
        assert files == in_python(*case), case
