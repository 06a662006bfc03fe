"""Each exception as E2B's SDK has it and as ours does, for `pytest.raises` to accept either.

The two share no class, so a test still fails if an SDK raises the wrong one of its own.
"""

import e2b

import sandlot


def __getattr__(name):
    if not name.endswith("Exception"):
        raise AttributeError(name)
    return getattr(e2b, name), getattr(sandlot, name)
