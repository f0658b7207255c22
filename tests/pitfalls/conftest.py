import functools

import pytest

from tests.pitfalls.situations import Situation


@pytest.fixture
def planned(tmp_path):
    return functools.partial(Situation, tmp_path)
