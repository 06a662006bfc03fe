"""What `run`, `shell`, `exec` and `connect` do once their options have been read."""

import posixpath
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

from sandlot import Isolation, Sandbox
from sandlot.cli import lease, mounts, policy, session, variables
from sandlot.cli.errors import Failure
from sandlot.cli.session import Job


class JobOptions(TypedDict, total=False):
    env: list[str] | None
    env_file: list[Path] | None
    user: str | None
    cwd: str | None
    timeout: float | None
    tty: bool | None
    no_stdin: bool


class ThrowawayOptions(JobOptions, policy.Flags):
    pass


def _job(command: list[str] | None, options: JobOptions) -> Job:
    return Job(
        argv=command,
        envs=variables.gather(options.get("env"), options.get("env_file")),
        user=options.get("user"),
        cwd=options.get("cwd"),
        timeout=options.get("timeout"),
        tty=options.get("tty"),
        stdin=not options.get("no_stdin"),
    )


def in_existing(command: list[str] | None, sandbox_id: str, **options: Unpack[JobOptions]) -> int:
    job = _job(command, options)
    with lease.attached(sandbox_id) as sandbox:
        return session.attend(sandbox, job)


def in_throwaway(
    command: list[str] | None,
    template: str | None = None,
    copy: Path | None = None,
    ignore: list[str] | None = None,
    cpus: int | None = None,
    memory: int | None = None,
    volume: list[str] | None = None,
    transcript: bool | None = None,
    isolation: Isolation | None = None,
    **options: Unpack[ThrowawayOptions],
) -> int:
    if ignore and copy is None:
        raise Failure("--ignore applies only to --copy")
    job = _job(command, options)
    create = partial(
        Sandbox.create,
        template,
        # The server fills only those placeholders that the sandbox was created with.
        envs={name: value for name, value in job.envs.items() if "${e2b.secrets." in value},
        allow_internet_access=not options.get("no_internet"),
        network=policy.for_create(options),
        volume_mounts=mounts.parse(volume),
        cpu_count=cpus,
        memory_mb=memory,
        isolation=isolation,
        transcript=bool(transcript),
    )
    with lease.throwaway(create) as sandbox:
        if copy is not None:
            from sandlot.cli import transfer

            folder, cwd = f"~/{copy.resolve().name or 'root'}", job.cwd or ""
            transfer.upload_folder(sandbox, copy, folder, ignore or (), job.user)
            job = job._replace(cwd=cwd if cwd.startswith("~") else posixpath.join(folder, cwd))
        return session.attend(sandbox, job)
