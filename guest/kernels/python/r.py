"""R code that sets variables, for which Jupyter's protocol has no message."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping


def _isolated(code: str) -> str:
    """So that it neither sees a user's `c` nor leaves names behind."""
    return f"base::local({{{code}}}, base::new.env(parent = base::baseenv()))"


def _vector(texts: Iterable[str]) -> str:
    """Every byte is escaped, which needs neither quoting rules nor a locale."""
    literals = ('"' + "".join(f"\\x{byte:02x}" for byte in text.encode()) + '"' for text in texts)
    return f"c({', '.join(literals)})"


def _set(variables: Mapping[str, str]) -> str:
    named = f"structure({_vector(variables.values())}, names = {_vector(variables)})"
    return f"do.call(Sys.setenv, as.list({named}))"


def update(variables: Mapping[str, str]) -> str:
    reseed = f"; set.seed({secrets.randbits(31)})" if "E2B_SANDBOX_ID" in variables else ""
    return _isolated(_set(variables) + reseed)


def lend(variables: Mapping[str, str]) -> str:
    """Sets them until TAKE_BACK is run."""
    before = f"Sys.getenv({_vector(variables)}, unset = NA, names = TRUE)"
    return _isolated(f"options(sandlot.before = {before}); {_set(variables)}")


TAKE_BACK = _isolated("""
    before <- options(sandlot.before = NULL)[[1]]
    Sys.unsetenv(names(before))
    if (!all(is.na(before))) do.call(Sys.setenv, as.list(before[!is.na(before)]))
""")
