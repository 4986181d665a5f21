import os
import time

# For a machine that is many times slower, such as an emulated one.
PATIENCE = int(os.getenv("MAKEROOM_TEST_PATIENCE", "1"))


def wait_until(condition, timeout=30, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout * PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {what or condition.__code__}"
        time.sleep(0.01)
    return value
