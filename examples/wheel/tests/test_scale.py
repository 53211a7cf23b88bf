import pytest
from gpu_scale import scale


@pytest.mark.parametrize("length", [1, 255, 257])
def test_every_value_is_scaled(length):
    assert list(scale(range(length), 2)) == list(range(0, 2 * length, 2))
