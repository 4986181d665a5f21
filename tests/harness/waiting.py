import time


def wait_until(condition, timeout=30, what=None):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not within {timeout} s: {what or condition.__code__}"
        time.sleep(0.01)
    return value
