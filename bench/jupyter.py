"""Times a local Jupyter kernel. It runs as a script, in a venv that has only Jupyter and pandas.

Each line of stdin is JSON: `[fresh, code]`. Each of stdout is `[seconds, text of the result]`.
"""

import json
import sys
import time

from jupyter_client import KernelManager


def start():
    """Without `wait_for_ready`, which would add a fixed 0.2 s of waiting to Jupyter's time."""
    manager = KernelManager()
    manager.start_kernel(stdout=sys.stderr)
    client = manager.client()
    client.start_channels()
    return manager, client


def stop(manager, client):
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def answer(client, code, began):
    messages = []
    client.execute_interactive(code, output_hook=messages.append, timeout=60)
    seconds = time.perf_counter() - began
    (result,) = (each for each in messages if each["msg_type"] == "execute_result")
    return seconds, result["content"]["data"]["text/plain"]


def main():
    manager, client = start()
    client.wait_for_ready(60)
    for fresh, code in map(json.loads, sys.stdin):
        began = time.perf_counter()
        if fresh:
            new_manager, new_client = start()
            reply = answer(new_client, code, began)
            stop(new_manager, new_client)
        else:
            reply = answer(client, code, began)
        print(json.dumps(reply), flush=True)
    stop(manager, client)


if __name__ == "__main__":
    main()
