"""`sandlot template build | prepare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from sandlot import Isolation, Template
from sandlot.cli import hidden, options, stdio, variables
from sandlot.cli.errors import UsageFailure
from sandlot.cli.template import arguments, following, sources

app = typer.Typer()


def _text(metavar: str, meaning: str, *flags: str) -> Any:
    return typer.Option(*flags, parser=arguments.filled, metavar=metavar, help=meaning)


def _refuse(reason: str, given: Mapping[str, object]) -> None:
    if extra := [name for name, value in given.items() if value]:
        raise UsageFailure(f"{extra[0]} cannot be used {reason}")


def _login(user: str | None, variable: str | None) -> dict[str, str]:
    if user is None:
        _refuse("without --registry-user", {"--registry-password-env": variable is not None})
        return {}
    password = hidden.read("password", variable, "--registry-password-env")
    return {"username": user, "password": password}


@app.command()
def build(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="A sandlot.yaml, a Dockerfile, or a folder that has one.",
            show_default="this folder",
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", "-f", metavar="FILE", help="Build this, with PATH as its context."),
    ] = None,
    image: Annotated[
        str | None, _text("IMAGE", "Start from a registry's image, or this one of --archive.")
    ] = None,
    archive: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from a `docker save` or OCI archive.")
    ] = None,
    name: Annotated[
        str | None,
        _text(
            "NAME[:TAG]", "By default the name in sandlot.yaml, or the folder's.", "--name", "-n"
        ),
    ] = None,
    tags: arguments.Tags = None,
    build_arg: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=VALUE]", help="Set a Dockerfile's ARG, or pass one on."),
    ] = None,
    target: Annotated[str | None, _text("STAGE", "Stop at this stage of a Dockerfile.")] = None,
    no_cache: Annotated[bool, typer.Option("--no-cache", help="Run every step afresh.")] = False,
    cpus: options.Cpus = None,
    memory: options.Memory = None,
    isolation: Annotated[
        Isolation | None,
        options.isolation("With microvm, its steps and its sandboxes run in microVMs."),
    ] = None,
    start: Annotated[
        str | None, _text("COMMAND", "A service that is already up in each new sandbox.")
    ] = None,
    ready: Annotated[str | None, _text("COMMAND", "What succeeds once it is up.")] = None,
    registry_user: Annotated[
        str | None,
        _text("USER", "Log in to the image's registry. The password is asked for or piped in."),
    ] = None,
    registry_password_env: Annotated[
        str | None, typer.Option(metavar="VAR", help="Take that password from this variable.")
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print NAME:BUILD at once, and do not wait.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Build a template, and print what --template takes to start it. Ctrl-C cancels the build."""
    if archive or image:
        of_files = {"PATH": path, "--file": file, "--build-arg": build_arg, "--target": target}
        _refuse("with --image or --archive", of_files)
        if name is None:
            raise UsageFailure("the template needs a name", "Pass --name.")
    if archive:
        logins = {
            "--registry-user": registry_user,
            "--registry-password-env": registry_password_env,
        }
        _refuse("with --archive", logins)
        template = Template().from_archive(archive, image)
    elif image:
        template = Template().from_image(image, **_login(registry_user, registry_password_env))
    else:
        file, context = sources.locate(path, file)
        args = variables.assigned(build_arg, "--build-arg")
        login = _login(registry_user, registry_password_env)
        template = sources.from_file(file, context, args, target, login)
        name = name or template._recipe.name or sources.name_for(context)
    if start:
        template.set_start_cmd(start, None)
    if ready:
        template.set_ready_cmd(ready)
    with following.progress() as show:
        made = (Template.build_in_background if detach else Template.build)(
            template,
            name,
            tags=tags,
            cpu_count=cpus,
            memory_mb=memory,
            isolation=isolation,
            skip_cache=no_cache,
            on_build_logs=show,
        )
    following.report(made, as_json, exact=detach)


@app.command()
def prepare(names: arguments.Names) -> None:
    """Build ready-made templates ahead of their first use, and print each one's name."""
    for name in names:
        with following.progress() as show:
            Template.prepare(name, on_build_logs=show)
        stdio.say(name)
