import json
import random

import pytest
from fuzz_targets import TARGETS, json_import, seeds

EDGES = [b"\0", b"\xff", b"\x7f", b"\x80", b"\1", b"\xff" * 4, bytes(4), b"\xff\xff\xff\x7f"]
ODD_VALUES = [None, True, -1, 2**32, 2**64, 0.5, "", "NaN", "\ud800", [], {}, [[]], [None], {"base64": "/w=="}]


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, new = chance.randrange(len(data)), chance.choice([*EDGES, chance.randbytes(1), chance.randbytes(1)])
        data[at : at + len(new) * (chance.random() < 0.95)] = new
    return bytes(data)


def mutated_json(data, chance):
    """Bytes changed at random seldom get past the syntax, so this changes a value."""
    holders = [dump := json.loads(data)]
    for holder in holders:
        items = holder.values() if isinstance(holder, dict) else holder
        holders += [item for item in items if item and isinstance(item, dict | list)]
    holder = chance.choice(holders)
    holder[chance.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))] = chance.choice(ODD_VALUES)
    return json.dumps(dump).encode()


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_raises_nothing_but_pzkm_errors(name, tmp_path):
    target, chance = TARGETS[name], random.Random(0)
    samples = seeds(target, tmp_path)
    for number in range(300):
        mutate = mutated_json if target is json_import and number % 4 else mutated
        target(mutate(chance.choice(samples), chance), tmp_path)
