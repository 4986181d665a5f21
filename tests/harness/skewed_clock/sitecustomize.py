"""With this folder on PYTHONPATH, a process's wall clock is CLOCK_SKEW seconds ahead."""

import ctypes
import gc
import os
import time
from datetime import datetime

_skew = int(os.environ["CLOCK_SKEW"])
_time_ns = time.time_ns
time.time_ns = lambda: _time_ns() + _skew * 10**9
time.time = lambda: time.time_ns() / 1e9

# In the class itself, since serializers refuse a subclass.
gc.get_referents(vars(datetime))[0]["now"] = classmethod(
    lambda cls, tz=None: cls.fromtimestamp(time.time(), tz)
)
ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime))
