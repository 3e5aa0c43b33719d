import pytest
from saxpy import saxpy


def test_values():
    assert saxpy(2, [1, 2, 3], [10, 20, 30]) == [12, 24, 36]


def test_lengths_must_agree():
    with pytest.raises(ValueError, match="length"):
        saxpy(2, [1], [])
