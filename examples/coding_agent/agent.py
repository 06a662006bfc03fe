"""Clones a repository, runs its tests, and tries candidate fixes side by side, each in a fork.

    python examples/coding_agent/agent.py
    python examples/coding_agent/agent.py URL --test 'make test' --fix 'COMMAND' --fix 'COMMAND'

A fix is a shell command that edits the clone. The first that passes is shown as a diff.
"""

import argparse
import asyncio
import sys

from sandlot import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    SandboxException,
    TimeoutException,
)

CLONE = "/home/user/clone"

SAMPLE = {
    "pages.py": """\
def page_count(items, per_page):
    return items // per_page
""",
    "test_pages.py": """\
import unittest
from pages import page_count

class Pages(unittest.TestCase):
    def test_full_pages(self):
        self.assertEqual(page_count(20, 10), 2)

    def test_last_page_is_partly_full(self):
        self.assertEqual(page_count(21, 10), 3)
""",
}
# In an agent, the model proposes these once it has read the failure.
SAMPLE_FIXES = [
    "sed -i 's|items // per_page|items // per_page + 1|' pages.py",
    "sed -i 's|items // per_page|round(items / per_page)|' pages.py",
    "sed -i 's|items // per_page|(items + per_page - 1) // per_page|' pages.py",
]


async def make_sample(sandbox: AsyncSandbox) -> str:
    path = "/home/user/sample"
    for name, text in SAMPLE.items():
        await sandbox.files.write(f"{path}/{name}", text)
    await sandbox.git.init(path)
    await sandbox.git.add(path)
    await sandbox.git.commit(path, "Count pages", "Ada", "ada@example.com")
    return path


async def failure(sandbox: AsyncSandbox, command: str, seconds: float) -> str | None:
    """The end of what the command printed, or None if it succeeded."""
    try:
        await sandbox.commands.run(command, cwd=CLONE, timeout=seconds)
    except CommandExitException as error:
        return (error.stdout + error.stderr).strip()[-2000:] or f"exit status {error.exit_code}"
    except TimeoutException:
        return f"no result after {seconds:g} s"
    return None


async def attempt(fork: AsyncSandbox | Exception, fix: str, args: argparse.Namespace) -> str | None:
    """The diff, if the fix makes the tests pass."""
    if isinstance(fork, Exception):
        print(f"not tried: {fix}\n  {fork}")
        return None
    async with fork:
        problem = await failure(fork, fix, args.timeout)
        await fork.git.add(CLONE)  # before the tests leave files of their own
        if problem := problem or await failure(fork, args.test, args.timeout):
            print(f"failed: {fix}\n  {problem.splitlines()[-1]}")
            return None
        print(f"passed: {fix}")
        return (await fork.commands.run("git diff --cached", cwd=CLONE)).stdout


async def repair(args: argparse.Namespace) -> str | None:
    """Why the tests still fail, if they do."""
    lifetime = int(2 * args.timeout) + 300
    async with await AsyncSandbox.create(
        timeout=lifetime, envs={"PYTHONDONTWRITEBYTECODE": "1"}
    ) as sandbox:
        await sandbox.git.clone(args.url or await make_sample(sandbox), CLONE)
        problem = await failure(sandbox, args.test, args.timeout)
        if problem is None:
            print("The tests pass already.")
            return None
        print(f"The tests fail:\n{problem}\n")

        fixes = args.fix or ([] if args.url else SAMPLE_FIXES)
        if not fixes:
            return "There is nothing to try. Pass --fix."
        # Each fork has the clone, and whatever the tests built or installed.
        forks = await sandbox.fork(timeout=lifetime, count=len(fixes))
        attempts = (attempt(fork, fix, args) for fork, fix in zip(forks, fixes, strict=True))
        diffs = [diff for diff in await asyncio.gather(*attempts) if diff is not None]
    if not diffs:
        return "No fix made the tests pass."
    print(f"\n{diffs[0]}", end="")
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description="Try fixes for a failing repository in forks.")
    parser.add_argument("url", nargs="?", help="by default, a small one that is made on the spot")
    parser.add_argument("--test", default="python -m unittest", help="the command that tests it")
    parser.add_argument("--fix", action="append", help="a command to try; give it once for each")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each command")
    try:
        sys.exit(asyncio.run(repair(parser.parse_args())))
    except CommandExitException as error:
        sys.exit(error.stderr.strip())
    except (SandboxException, AuthenticationException) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
