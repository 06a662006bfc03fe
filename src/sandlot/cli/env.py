"""`sandlot env`."""

import shlex
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from sandlot._local import find_endpoint


def env(
    data_dir: Annotated[
        Path | None, typer.Option(help="Use the local server that has this data folder.")
    ] = None,
) -> None:
    """Print the variables that point clients at the server: eval "$(sandlot env)"."""
    endpoint = find_endpoint(data_dir)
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
