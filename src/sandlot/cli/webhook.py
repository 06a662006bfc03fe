"""`sandlot webhook`."""

from typing import Annotated

import typer

from sandlot import Webhook, WebhookInfo
from sandlot.cli import display, options, removal, stdio

_group = typer.Typer(help="Have events posted to a URL.")
app = typer.Typer()
app.add_typer(_group, name="webhook")


def _events(webhook: WebhookInfo) -> str:
    return (" ".join(webhook.types) or "all") + (" (of all teams)" if webhook.all_teams else "")


def _status(webhook: WebhookInfo) -> str:
    if since := webhook.failing_since:
        return f"failing since {display.moment(since)}: {webhook.last_error}"
    last = webhook.last_delivered_at
    return f"delivered {display.moment(last)}" if last else "waiting"


@_group.command()
def create(
    url: Annotated[str, typer.Argument(metavar="URL", help="Where to post.")],
    types: options.EventTypes = None,
    all_teams: options.AllTeams = False,
    as_json: options.Json = False,
) -> None:
    """Have each later event posted there. Prints the signing secret, which is never shown again."""
    made = Webhook.create(url, types=options.event_types(types), all_teams=all_teams)
    if as_json:
        display.as_json(made)
    else:
        stdio.remark(f"This is the signing secret of {made.webhook_id}. It is not shown again.")
        stdio.say(made.secret)


@_group.command("list")
def list_(quiet: options.Quiet = False, as_json: options.Json = False) -> None:
    """List the webhooks, oldest first, and say why any is failing."""
    found = Webhook.list()
    if as_json:
        display.as_json([each.webhook_id for each in found] if quiet else found)
    elif quiet:
        for each in found:
            stdio.say(each.webhook_id)
    else:
        rows = ((each.webhook_id, each.url, _events(each), _status(each)) for each in found)
        display.table(("ID", "URL", "EVENTS", "STATUS"), rows)


@_group.command()
def delete(ids: Annotated[list[str], typer.Argument(metavar="ID", help="The webhooks.")]) -> int:
    """Delete webhooks. Prints the id of each."""
    hint = "`sandlot webhook list` shows those that exist."
    return removal.each("webhook", ids, Webhook.destroy, hint)
