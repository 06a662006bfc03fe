"""The server's own log, as text or as a JSON object on each line."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

from sandlot.server.calls import CALL

FIELDS = "fields"  # in a record's `extra`: what the JSON has besides the message


def _context() -> dict[str, object]:
    call = CALL.get()
    names = "request_id", "team_id", "key_id", "sandbox_id"
    return {name: value for name in names if call and (value := getattr(call, name))}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.message}"
        return line + "".join(f" {name}={value}" for name, value in _context().items())


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_context(),
            **getattr(record, FIELDS, {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(form: Literal["text", "json"]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if form == "json" else _Text())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("sandlot").setLevel(logging.INFO)
