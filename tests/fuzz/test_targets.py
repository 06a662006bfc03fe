"""A few seeded changes of each input that scripts/fuzz starts from."""

import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_bears_damaged_input(name):
    target, dice = TARGETS[name], random.Random(1)
    for seed in target.seeds:
        target.run(seed)
    for _ in range(1000):
        data = bytearray(dice.choice(target.seeds))
        for _ in range(dice.randint(1, 3)):
            at, size = dice.randrange(len(data) + 1), dice.randint(0, 4)
            data[at : at + dice.choice((0, size, size))] = dice.randbytes(dice.choice((0, size)))
        target.run(bytes(data))
