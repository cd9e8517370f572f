import signal
import sys

import pytest
import torch
from hypothesis import settings

torch.set_num_threads(1)
# A shell starts a background job with Ctrl-C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Importing web3 raises the limit so far that deep nesting would crash the interpreter.
    sys.setrecursionlimit(min(sys.getrecursionlimit(), 12_288))


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keep the keys of test runs out of the user's own state folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
