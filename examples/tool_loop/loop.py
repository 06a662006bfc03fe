"""Lets a model answer a question by running Python, in a sandbox with no internet.

    export MODEL_URL=http://localhost:8080/v1 MODEL_NAME=...  # and MODEL_KEY, if it needs one
    python examples/tool_loop/loop.py "How many primes are there below a million?"

MODEL_URL is any server with OpenAI's chat completions API. The key never enters the sandbox.
"""

import argparse
import base64
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from sandlot.code_interpreter import (
    AuthenticationException,
    Sandbox,
    SandboxException,
    TimeoutException,
)

MOST_TURNS = 12
MOST_CHARACTERS = 8000
CELL_SECONDS = 60
TOOL = {
    "name": "run_python",
    "description": "Runs a notebook cell. Variables last between calls. There is no internet.",
    "parameters": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}


def ask_model(messages: list[dict[str, Any]]) -> dict[str, Any]:
    url = os.environ["MODEL_URL"].rstrip("/") + "/chat/completions"
    tools = [{"type": "function", "function": TOOL}]
    body = {"model": os.environ["MODEL_NAME"], "messages": messages, "tools": tools}
    headers = {"Content-Type": "application/json"}
    if key := os.environ.get("MODEL_KEY"):
        headers["Authorization"] = f"Bearer {key}"
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=300) as reply:
            return json.load(reply)["choices"][0]["message"]
    except urllib.error.HTTPError as error:
        sys.exit(f"{url} answered {error.code}: {error.read(500).decode(errors='replace')}")
    except (OSError, ValueError, LookupError) as error:
        sys.exit(f"no chat completion from {url}: {error}")


def run_tool(sandbox: Sandbox, function: dict[str, str]) -> str:
    """What the model is told. Its mistakes go back to it, so that it can correct them."""
    try:
        code = json.loads(function["arguments"])["code"]
    except (ValueError, LookupError, TypeError):
        code = None
    if function["name"] != TOOL["name"] or not isinstance(code, str):
        return 'The only tool is run_python, and it takes {"code": "..."}.'

    print(code, end="\n\n", file=sys.stderr)
    try:
        execution = sandbox.run_code(code, timeout=CELL_SECONDS)
    except TimeoutException:
        return f"The cell was interrupted after {CELL_SECONDS} s. Its variables are kept."
    parts = ["".join(execution.logs.stdout + execution.logs.stderr)]
    for number, result in enumerate(execution.results, 1):
        if result.png:
            path = Path(f"figure-{execution.execution_count}-{number}.png")
            path.write_bytes(base64.b64decode(result.png))
        parts.append(f"The user has this figure as {path}." if result.png else result.text)
    if execution.error:
        parts.append(execution.error.traceback)
    text = "\n".join(filter(None, parts)) or "The cell ran, and printed nothing."
    return text if len(text) <= MOST_CHARACTERS else f"[cut] {text[-MOST_CHARACTERS:]}"


def answer(question: str) -> str:
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    with Sandbox.create(allow_internet_access=False) as sandbox:
        for _ in range(MOST_TURNS):
            sandbox.set_timeout(900)  # so it ends by itself if this program is killed
            message = ask_model(messages)
            if not message.get("tool_calls"):
                return message.get("content") or ""
            messages.append(message)
            for call in message["tool_calls"]:
                content = run_tool(sandbox, call["function"])
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": content})
    sys.exit(f"the model gave no answer in {MOST_TURNS} turns")


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask a model that can run Python in a sandbox.")
    parser.add_argument("question")
    question = parser.parse_args().question
    if unset := [name for name in ("MODEL_URL", "MODEL_NAME") if not os.environ.get(name)]:
        sys.exit(f"set {' and '.join(unset)}, to name a server with OpenAI's chat completions API")
    try:
        print(answer(question))
    except (SandboxException, AuthenticationException) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
