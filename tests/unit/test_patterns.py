"""Wildcards mean what they do to libraries that backtrack, and take no time."""

import fnmatch
import random
import time
import warnings

import pytest
from e2b_dockerfile_utils import PatternMatcher
from pathspec import GitIgnoreSpec

from sandlot._shared.ignore import Ignore
from sandlot._shared.template.context import Selection
from sandlot._shared.template.dockerignore import DockerIgnore
from sandlot._shared.template.patterns import of_builder, of_dockerfile

ROUNDS = 1000
NAMES = ["a", "a", "b", "ab", "ba", "a.log", ".c", "é", "a b", "*", "[", "!", "-"]
PIECES = [*"aab**??//", "**", "**/", "/**", ".log", "é", " ", "\\ ", "\\*", "\\a", "[a-b]", "[^a]"]
ODD = [*"[]\\!#-^.", "[!b]", "[]a]", "[a-]", "[b-a]", "[\\]]", "***"]


def cases():
    choose = random.Random(9)

    def line():
        pieces = PIECES if choose.random() < 0.8 else PIECES + ODD
        return choose.choice(["", "", "!"]) + "".join(
            choose.choices(pieces, k=choose.randint(1, 4))
        )

    for _ in range(ROUNDS):
        paths = ["/".join(choose.choices(NAMES, k=choose.randint(1, 4))) for _ in range(12)]
        yield [line() for _ in range(choose.randint(1, 4))], paths


def compare(ours, theirs):
    """Each takes lines, and gives a function that judges a path."""
    seen = set()
    for lines, paths in cases():
        with warnings.catch_warnings(action="ignore"):  # of sets that `re` may one day read anew
            try:
                wanted = theirs(lines)
            except Exception:
                with pytest.raises(ValueError, match="pattern"):
                    ours(lines)
                seen.add(None)
                continue
            found = ours(lines)
        for path in paths:
            assert found(path) == wanted(path), (lines, path)
            seen.add(found(path))
    assert seen == {None, False, True}


@pytest.mark.parametrize("is_folder", [False, True])
def test_ignore_agrees_with_pathspec(is_folder):
    def ours(lines):
        ignore = Ignore(lines)
        return lambda path: ignore.matches(path, is_folder)

    def theirs(lines):
        spec = GitIgnoreSpec.from_lines(lines)
        return lambda path: spec.match_file(path + "/" * is_folder)

    compare(ours, theirs)


def test_dockerignore_agrees_with_dockers_matcher():
    compare(lambda lines: DockerIgnore(lines).matches, lambda lines: PatternMatcher(lines).matches)


def test_a_copy_agrees_with_fnmatch():
    choose = random.Random(9)
    pieces = {x: x for x in [*"ab*?é", "**", "[a-b]"]} | {"[^a]": "[!a]", "\\*": "[*]"}
    for _ in range(ROUNDS):
        chosen = ["*", *choose.choices([*pieces], k=choose.randint(0, 4))]
        choose.shuffle(chosen)
        (part,) = of_dockerfile("".join(chosen))
        for name in ("".join(choose.choices("aab*é\n", k=size)) for size in range(1, 7)):
            wanted = fnmatch.fnmatchcase(name, "".join(map(pieces.get, chosen)))
            assert part.matches(name) == wanted, (chosen, name)


@pytest.mark.parametrize(
    ("pattern", "path"),
    [
        ("*a" * 30 + "*b", "b" + "a" * 250),
        ("*?" * 30 + "[b]", "a" * 250),
        ("**/a/" * 30 + "b", "b/" + "a/" * 200 + "a"),
        ("**/*/" * 30 + "[b]", "a/" * 200 + "a"),
    ],
    ids=["stars", "marks", "folders", "any folders"],
)
def test_many_wildcards_take_no_time(pattern, path):
    began = time.process_time()
    for name, wanted in ((path, False), (path[:-1] + "b", True)):
        assert Ignore([pattern]).matches(name, False) == wanted
        assert DockerIgnore([pattern]).matches(name) == wanted
        if "/" not in pattern:
            assert of_dockerfile(pattern)[0].matches(name) == wanted
    assert time.process_time() - began < 1


def test_a_folder_that_a_copy_reaches_in_many_ways_is_searched_once(tmp_path):
    (deep := tmp_path / ("a/" * 40)).mkdir(parents=True)
    for file in (deep / "b", tmp_path / "b"):
        file.touch()
    for name in "cd":
        (tmp_path / name).symlink_to(".")
    began = time.process_time()
    for parts, wanted in (
        (of_builder("**/a/" * 20 + "b"), "a/" * 40 + "b"),
        (of_dockerfile("[cd]/" * 30 + "b"), "b"),
    ):
        selection = Selection(tmp_path, DockerIgnore([]), "confine")
        selection.add(parts)
        assert wanted in selection.entries
    assert time.process_time() - began < 2
