"""Text that comes from people's files, and text that goes to their terminals."""

import codecs
import re
from pathlib import Path

MAX_BYTES = 1 << 20

# ECMA-48's control sequences, and its operating system commands.
_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)"


def read(path: Path) -> str:
    """A small file, with `\\n` for its line breaks. Raises OSError, or ValueError to say why."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB")
    text = decoded(content)
    if bad := re.search("[\0\N{REPLACEMENT CHARACTER}]", text):
        line = text.count("\n", 0, bad.start()) + 1
        raise ValueError(f"{path}, line {line}, is not UTF-8 text")
    return text


def decoded(content: bytes) -> str:
    """With U+FFFD for what is neither UTF-8 nor, after its byte order mark, UTF-16."""
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return normalized(content.decode("utf-16" if is_utf16 else "utf-8", "replace"))


def normalized(text: str) -> str:
    return re.sub("\r\n?", "\n", text.lstrip("\ufeff"))


def without_escapes(text: str) -> str:
    return re.sub(_ESCAPES, "", text)


def printable(text: str) -> str:
    """Spells out what a terminal would obey or hide: controls, line breaks, bidi overrides."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
