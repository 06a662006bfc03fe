"""Fuzzes one of `targets`: python -m tests.fuzz.parsers NAME CORPUS [libFuzzer's flags]"""

import sys
from pathlib import Path

import atheris

if __name__ == "__main__":
    with atheris.instrument_imports(include=["sandlot"]):
        from tests.fuzz.targets import TARGETS

    target, corpus = TARGETS[sys.argv.pop(1)], Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    atheris.Setup(sys.argv, target.run)
    atheris.Fuzz()
