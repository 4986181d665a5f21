"""Carries a producer's trace to its job. Producers import this, so it loads nothing."""

import sys

# Not inside the request, which is the key of the job's class.
TRACE_KEY = "makeroom:trace"


def trace_meta() -> dict[str, dict[str, str]]:
    """What to add to a job's `meta`: nothing, unless this runs inside a span."""
    if "opentelemetry.trace" not in sys.modules:
        return {}
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return {TRACE_KEY: carrier} if carrier else {}
