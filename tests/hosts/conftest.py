from contextlib import ExitStack

import pytest

from tests.support.hosts import Command


@pytest.fixture
def start():
    """Starts commands, and ends those that are left."""
    with ExitStack() as stack:
        yield lambda folder, *words: stack.enter_context(Command(folder, *words))
