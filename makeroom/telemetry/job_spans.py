"""Makes the spans of a job's own code children of its `running` span, and sends them before the job is done."""

import os
import threading
from collections.abc import Callable
from typing import TypeVar

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from makeroom.telemetry.bounded import LAST_EXPORT_SECONDS, ends_within
from makeroom.telemetry.exporters import describe_process, exporter_classes
from makeroom.telemetry.job_trace import JobTrace
from makeroom.worker.messages import Run

Outcome = TypeVar("Outcome")
# Loaded once, ahead of the fork. Exporters have threads and connections, so each job process makes its own.
_EXPORTER_CLASSES = exporter_classes("traces")


def traced(run: Callable[[Run], Outcome], worker: str) -> Callable[[Run], Outcome]:
    provider = TracerProvider(resource=describe_process("job", worker), shutdown_on_exit=False)
    # An application that was preloaded may have brought its own.
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        for exporter_class in _EXPORTER_CLASSES:
            provider.add_span_processor(BatchSpanProcessor(exporter_class()))
        trace.set_tracer_provider(provider)
    flushing = threading.Lock()

    def flush() -> None:
        try:
            getattr(trace.get_tracer_provider(), "force_flush", lambda: None)()
        finally:
            flushing.release()

    def run_traced(task: Run) -> Outcome:
        fields = dict(zip(task.fields[::2], task.fields[1::2], strict=True))
        running = JobTrace.of(task, fields, provider.sampler).span("running")
        with trace.use_span(trace.NonRecordingSpan(running)):
            carrier: dict[str, str] = {}
            TraceContextTextMapPropagator().inject(carrier)
            # This is where commands look for their parent.
            os.environ["TRACEPARENT"] = carrier["traceparent"]
            outcome = run(task)
        # While an earlier job's spans are still under way the collector is down, and waiting would not help.
        if flushing.acquire(blocking=False):
            ends_within(LAST_EXPORT_SECONDS, flush)
        return outcome

    return run_traced
