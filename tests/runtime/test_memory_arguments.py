import math

import numpy as np
import pytest

from sb3_hodgeflow import Memory


def test_equal_memories_compare_and_hash_as_equal():
    assert {Memory(4.0, [8, 64], 1), Memory(np.int64(4), np.array([8.0, 64.0]), True)} == {Memory(4, (8, 64), True)}
    assert Memory(traces=8).traces == (8,)
    assert not Memory() and Memory(first=True)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *[("window", value) for value in (-1, 1.5, True, None, 1001)],
        *[("traces", value) for value in ((0.9,), (math.inf,), (math.nan,), "8", None)],
        ("first", "yes"),
    ],
)
def test_values_out_of_range(argument, value):
    with pytest.raises(ValueError, match=f"memory's {argument} must be"):
        Memory(**{argument: value})
