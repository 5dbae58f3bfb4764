import os

import pytest

# JAX would otherwise take most of a GPU's memory from the other libraries.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session")
def ops():
    import krn
    from common import SOURCE

    return krn.jit(SOURCE)
