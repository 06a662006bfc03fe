"""`sandlot template list | info | tag | publish | unpublish | delete`."""

from dataclasses import asdict
from typing import Annotated

import typer

from sandlot import (
    InvalidArgumentException,
    Template,
    TemplateBuildWithTags,
    TemplateException,
    TemplateInfo,
    TemplateNotFoundException,
)
from sandlot.cli import completion, display, errors, options, stdio
from sandlot.cli.template import arguments

app = typer.Typer()


def _name(template: TemplateInfo) -> str:
    return completion.short_name(template.names[0]) if template.names else template.template_id


def _access(is_default: bool, public: bool) -> str:
    return "built in" if is_default else "public" if public else "team"


def _row(each: TemplateInfo) -> tuple[object, ...]:
    return (
        display.marked(_name(each), each.isolation),
        each.build_status,
        each.cpu_count,
        display.size(each.memory_mb << 20),
        _access(each.is_default, each.public),
        display.moment(each.updated_at),
    )


@app.command("list")
def list_(
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the names.")] = False,
    as_json: options.Json = False,
) -> None:
    """List the templates, by name."""
    found = sorted(Template.list(), key=_name)
    if as_json:
        display.as_json([*map(_name, found)] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(_name(each))
    else:
        display.table(("NAME", "STATUS", "CPUS", "MEMORY", "ACCESS", "UPDATED"), map(_row, found))


def _build_row(each: TemplateBuildWithTags) -> tuple[object, ...]:
    return (
        display.marked(each.build_id, each.isolation),
        each.status,
        ", ".join(each.tags),
        each.cpu_count,
        display.size(each.memory_mb << 20),
        display.moment(each.created_at),
    )


@app.command()
def info(name: arguments.Name, as_json: options.Json = False) -> None:
    """Show a template, and its builds with their tags, newest first."""
    found = Template.get_info(name)
    builds = [*Template.list_builds(found.template_id)]
    if as_json:
        display.as_json({**asdict(found), "builds": builds})
        return
    rows = [
        *(("Name", each) for each in found.names),
        ("ID", found.template_id),
        *([("About", found.description)] if found.description else []),
        ("Access", _access(found.is_default, found.public)),
        ("Created", display.moment(found.created_at)),
        ("Sandboxes", f"{found.spawn_count} started"),
    ]
    display.table(None, rows)
    stdio.say("")
    headings = ("BUILD", "STATUS", "TAGS", "CPUS", "MEMORY", "CREATED")
    display.table(headings, map(_build_row, builds))


@app.command()
def tag(
    version: arguments.Version,
    tags: Annotated[list[str], typer.Argument(metavar="TAG...", help="The tags.")],
    remove: Annotated[bool, typer.Option("--remove", help="Take the tags away.")] = False,
) -> None:
    """Give a build tags, and print each as NAME:TAG. `default` is what the bare name starts."""
    name, colon, _ = version.partition(":")
    if remove and colon:
        raise errors.UsageFailure("--remove takes the template's name without a tag")
    if remove:
        Template.remove_tags(name, tags)
    else:
        Template.assign_tags(version, tags)
    for each in dict.fromkeys(tags):
        stdio.say(f"{name}:{each}")


@app.command()
def publish(name: arguments.Name) -> None:
    """Let the server's other teams use a template, and print the name by which they can."""
    for each in Template.publish(name):
        stdio.say(each)


@app.command()
def unpublish(name: arguments.Name) -> None:
    """Keep a template to this team again, and print its name."""
    Template.unpublish(name)
    stdio.say(name)


@app.command()
def delete(names: arguments.Names) -> int:
    """Delete templates that no sandbox uses, with all their builds. Prints the name of each."""
    status = 0
    for name in dict.fromkeys(names):
        try:
            if not Template.delete(name):
                raise TemplateNotFoundException(f"there is no template {name}")
        except (TemplateException, InvalidArgumentException) as error:
            status = errors.report(error)
        else:
            stdio.say(name)
    return status
