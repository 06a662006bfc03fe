"""`sandlot env`."""

import os
import shlex
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from sandlot import _login
from sandlot._local import Endpoint, data_folder, local_endpoint
from sandlot._shared import discovery

app = typer.Typer()


def _endpoint(data_dir: Path | None) -> Endpoint:
    """A local server that is not running is named as it last was."""
    if data_dir is None and (os.environ.get("SANDLOT_URL") or _login.in_use()):
        return discovery.locate(None, None)
    return local_endpoint(data_dir or data_folder())


@app.command()
def env(
    data_dir: Annotated[
        Path | None, typer.Option(help="Use the local server that has this data folder.")
    ] = None,
) -> None:
    """Print the variables that point clients at the server: eval "$(sandlot env)"."""
    endpoint = _endpoint(data_dir)
    variables = {
        "SANDLOT_URL": endpoint.url,
        "SANDLOT_API_KEY": endpoint.api_key,
        "E2B_API_URL": endpoint.url,
        "E2B_SANDBOX_URL": endpoint.url,
        "E2B_VOLUME_API_URL": endpoint.url,
        # Without this, a URL that a client builds for itself would lead to E2B's cloud.
        "E2B_DOMAIN": urlsplit(endpoint.url).netloc.replace("127.0.0.1:", "localhost:"),
        "E2B_API_KEY": endpoint.api_key,
    }
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")
