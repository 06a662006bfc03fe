# Generated from _async/interpreting.py by scripts/generate. Do not edit.
"""A sandbox's calls that run code in an interpreter, which keeps its state between cells."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from sandlot._shared import http
from sandlot._shared.call import Call
from sandlot._shared.results import OutputHandler
from sandlot._sync.connection import MAX_REPLY, as_json, given, read_json, retrying
from sandlot._sync.identity import Identity
from sandlot.exceptions import NotFoundException

if TYPE_CHECKING:
    from sandlot.code_interpreter.models import (
        Context,
        Execution,
        ExecutionError,
        OutputMessage,
        Result,
        RunCodeLanguage,
    )

T = TypeVar("T")

_DEFAULT_TIMEOUT = 300
_HEADERS = {"e2b-sandbox-port": "49999", "content-type": "application/json"}
_HINTS = {
    "not_found": "`list_code_contexts()` shows the contexts that exist.",
    "gone": "The cell may have run, in whole or in part. Check before running it again.",
}


def _id_of(call: Call, context: "Context | str") -> str:
    found = getattr(context, "id", context)
    if not (isinstance(found, str) and found.strip(".") and found.isprintable()):
        raise call.invalid(f"{context!r} is not a context or its id")
    return found


class Interpreting(Identity):
    def run_code(
        self,
        code: str,
        language: "RunCodeLanguage | None" = None,
        context: "Context | str | None" = None,
        on_stdout: "OutputHandler[OutputMessage] | None" = None,
        on_stderr: "OutputHandler[OutputMessage] | None" = None,
        on_result: "OutputHandler[Result] | None" = None,
        on_error: "OutputHandler[ExecutionError] | None" = None,
        envs: Mapping[str, str] | None = None,
        timeout: float | None = None,
        request_timeout: float | None = None,
    ) -> "Execution":
        """Runs a cell, as a notebook would. What the code raises is in the result's `error`.

        A context runs one cell at a time. The timeout, Ctrl-C, the task's cancellation or an error
        in a callback interrupts the cell, and the context keeps its state. A retry never runs it
        twice, nor gives a callback anything twice.

        Args:
            language: Runs it in that language's default context. By default Python's.
            context: Runs it in this one instead, given itself or its id.
            on_stdout: Gets output as it comes. The other callbacks are alike.
            envs: Variables for this cell alone.
            timeout: Seconds, with any wait for an earlier cell: 300, or 0 for no limit.

        Raises:
            TimeoutException: At the timeout.
            NotFoundException: If there is no such context.
            InvalidArgumentException: If the template cannot run the language.
            SandboxNotRunningException: If the sandbox ends first, or is paused.
        """
        from sandlot._sync import cells  # with the types, which few programs need

        call = cells.CellCall(self._link.config, "Sandbox.run_code", self._id, request_timeout)
        call.hints = _HINTS
        call.limit_to(_DEFAULT_TIMEOUT if timeout is None else timeout)
        if not isinstance(code, str):
            raise call.invalid(f"code must be a string, not {type(code).__name__}")
        if language and context:
            raise call.invalid("pass a language or a context, not both")
        if not isinstance(envs, Mapping | None):
            raise call.invalid("envs must map names to values")
        fields = {
            "code": code,
            "language": language or None,
            "context_id": None if context is None else _id_of(call, context),
            "env_vars": dict(envs) if envs else None,
        }
        handlers: dict[str, OutputHandler[Any] | None] = {
            "stdout": on_stdout,
            "stderr": on_stderr,
            "result": on_result,
            "error": on_error,
        }
        return cells.run(self._link, call, _HEADERS, as_json(call, given(fields)), handlers)

    def _context_call(self, name: str, request_timeout: float | None) -> Call:
        call = self._link.call(f"Sandbox.{name}", request_timeout)
        call.hints = _HINTS
        return call

    def _query_contexts(
        self, call: Call, method: str, parse: Callable[[Any], T], body: bytes = b""
    ) -> T:
        def once() -> T:
            response = self._link.send(call, method, "/contexts", _HEADERS, body)
            return read_json(call, response, parse)

        return retrying(call, once)

    def _change_context(
        self, call: Call, method: str, context: "Context | str", suffix: str = ""
    ) -> None:
        path = f"/contexts/{http.segment(_id_of(call, context))}{suffix}"

        def once() -> None:
            response = self._link.send(call, method, path, _HEADERS)
            response.read_all(call.patience, MAX_REPLY)

        retrying(call, once)

    def create_code_context(
        self,
        cwd: str | None = None,
        language: "RunCodeLanguage | None" = None,
        request_timeout: float | None = None,
        *,
        user: str | None = None,
    ) -> "Context":
        """Starts another interpreter, with its own state. Its cells run alongside the others'.

        Args:
            cwd: By default /home/user.
            language: By default Python.
            user: By default root, as in the default contexts.

        Raises:
            InvalidArgumentException: If the template cannot run the language.
        """
        from sandlot.code_interpreter.models import Context

        call = self._context_call("create_code_context", request_timeout)
        fields = {"cwd": cwd or None, "language": language or None, "user": user or None}
        body = as_json(call, given(fields))
        return self._query_contexts(call, "POST", Context.from_json, body)

    def list_code_contexts(self, request_timeout: float | None = None) -> "list[Context]":
        """Its contexts, the default ones too."""
        from sandlot.code_interpreter.models import Context

        call = self._context_call("list_code_contexts", request_timeout)
        return self._query_contexts(call, "GET", lambda got: [*map(Context.from_json, got)])

    def restart_code_context(
        self, context: "Context | str", request_timeout: float | None = None
    ) -> None:
        """Ends any cell that a context is running, and drops its state. It keeps its id.

        Raises:
            NotFoundException: If there is no such context.
        """
        call = self._context_call("restart_code_context", request_timeout)
        self._change_context(call, "POST", context, "/restart")

    def remove_code_context(
        self, context: "Context | str", request_timeout: float | None = None
    ) -> None:
        """Ends a context, with any cell that it is running.

        Raises:
            NotFoundException: If there is no such context.
        """
        call = self._context_call("remove_code_context", request_timeout)
        try:
            self._change_context(call, "DELETE", context)
        except NotFoundException:
            if not call.may_have_acted:
                raise
