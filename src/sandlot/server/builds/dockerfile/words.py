"""Quotes, escapes and variables in one word."""

import re
from collections.abc import Mapping

from e2b_dockerfile_utils import ShellLex

from sandlot.server.errors import InvalidArgument, TooLarge

MAX_EXPANDED = 1 << 20
_CHEAP_WORD = 8192
PATTERN = re.compile(r"\$\{\$?[^${}:+?-]*[#%/]")  # becomes a regular expression


def is_cheap(word: str, env: Mapping[str, str]) -> bool:
    if len(word) > _CHEAP_WORD or PATTERN.search(word):
        return False
    return "$" not in word or word.count("$") * max(map(len, ["", *env.values()])) < MAX_EXPANDED


def expand(word: str, env: Mapping[str, str], escape: str, raw: bool) -> str:
    """With `raw`, quotes are ordinary characters."""
    lexer = ShellLex(escape, skip_process_quotes=raw, env=env, skip_unset_env=False)
    try:
        expanded = lexer.process_word(word)
    except ValueError as error:
        why = str(error).removeprefix(f"failed to process {word!r}: ")
        raise InvalidArgument(f"cannot read {word[:100]!r}: {why[:200]}") from None
    if len(expanded) > MAX_EXPANDED:
        raise TooLarge(f"{word[:100]!r} expands to more than {MAX_EXPANDED:,} characters")
    return expanded
