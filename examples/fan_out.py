"""Tries several candidate programs at once, each in a sandbox of its own."""

import asyncio

from sandlot import AsyncSandbox, CommandExitException, TimeoutException

# In an agent, these are the model's attempts.
CANDIDATES = {
    "wrong": "def median(xs): return sorted(xs)[len(xs) // 2]",
    "endless": "def median(xs):\n    while True: pass",
    "right": "from statistics import median",
}
CHECK = "from candidate import median; assert median([4, 1, 3, 2]) == 2.5, 'not 2.5'"


async def judge(source: str) -> str:
    async with await AsyncSandbox.create(cpu_count=1, memory_mb=256) as sandbox:
        await sandbox.files.write("candidate.py", source)
        try:
            await sandbox.commands.run(["python", "-c", CHECK], timeout=3)
        except CommandExitException as error:
            return f"failed: {error.stderr.splitlines()[-1]}"
        except TimeoutException:
            return "ran out of time"
        return "passed"


async def main() -> None:
    verdicts = await asyncio.gather(*map(judge, CANDIDATES.values()))
    for name, verdict in zip(CANDIDATES, verdicts, strict=True):
        print(f"{name}: {verdict}")


if __name__ == "__main__":
    asyncio.run(main())
