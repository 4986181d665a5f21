"""Runs a job through RQ's own `perform_job`, with each step that writes to Redis replaced or fenced."""

import copy
import inspect
import os
import sys
from base64 import b64encode
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

import msgspec
from rq.defaults import UNSERIALIZABLE_RETURN_VALUE_PAYLOAD
from rq.job import Job, JobStatus, Retry
from rq.queue import Queue
from rq.serializers import DefaultSerializer
from rq.timeouts import JobTimeoutException
from rq.utils import import_attribute, now
from rq.worker import BaseWorker, Worker

from makeroom import callbacks, commands
from makeroom.worker import django_support, verdicts
from makeroom.worker.application import load_application
from makeroom.worker.messages import Conclude, Run, Verdict
from makeroom.worker.options import JobOptions
from makeroom.worker.running_job import QuickDeathPenalty, QuickJob, QuickQueue, RunningJob, running_job_class
from shared_state import keys
from shared_state.connection import client
from shared_state.exchange import Success, read_hash
from shared_state.fence import Claim
from shared_state.scripts import script
from shared_state.settling import RqWorker, Settlement, is_current, patiently, quietened

_LARGEST_BATCHED_VALUE = 4 << 20
_OUR_FUNCTION = keys.JOB_FUNCTION.encode()
# Taken before the application loads, so that a rehearsal is not reported to Sentry and its like.
_UNWATCHED_PERFORM_JOB = inspect.unwrap(BaseWorker.perform_job)
# What RQ, redis-py and the standard library import only when a job ends in some way.
_LATE_IMPORTS = ("rq.repeat", "_strptime", "encodings.idna", "unicodedata", "ast")
# Besides these, a job that changes an attribute of its `Job` needs RQ's code to save it.
_CHANGED_BY_RUNNING = (
    "started_at",
    "ended_at",
    "last_heartbeat",
    "_status",
    "_result",
    "meta",
    "_success_callback",
)


class Link(Protocol):
    def job_has_ended(self) -> None: ...

    def will_settle(self) -> None: ...


class Outcome(NamedTuple):
    success: Success | None = None  # for the worker to write with others
    failed: bool = False
    is_clean: bool = True  # the process is fit for another job


_SETTLED = Outcome()
_NO_LINK = SimpleNamespace(job_has_ended=lambda: None)


class Performer(RqWorker, Worker):
    """A `Worker`, since that is the class whose methods Sentry and its like wrap."""

    link: Link
    _attributes: Any = None
    _error: BaseException | None = None
    log_result_lifespan = False
    death_penalty_class = QuickDeathPenalty

    def __init__(self, options: JobOptions) -> None:
        django = django_support.worker_settings(options.queues[0])
        job_class = running_job_class(options.job_class or django.get("job_class"))
        queue_class = options.queue_class or django.get("queue_class")
        handlers = options.exception_handlers or django.get("exception_handlers", ())
        self._has_own_classes = job_class is not QuickJob or bool(queue_class)
        super().__init__(
            options.worker_name,
            client(options.url),
            default_result_ttl=options.result_ttl,
            job_class=job_class,
            queue_class=queue_class or QuickQueue,
            serializer=options.serializer or django.get("serializer"),
            exception_handlers=[import_attribute(name) for name in handlers],
            disable_default_exception_handler=not options.records_exceptions,
            log_job_description=options.logs_descriptions,
        )
        self.options = options
        self._is_horse = True
        # Jobs may block on theirs, so it gets the long timeout that RQ gives it.
        self._jobs_connection = BaseWorker._set_connection(self, client(options.url))
        self._queues = {name: self._queue(name) for name in options.queues}
        self._rehearsal = self._make_rehearsal()

    @classmethod
    def load(cls, options: JobOptions) -> "Performer":
        os.environ["RQ_WORKER_ID"] = options.worker_name
        load_application(options)
        performer = cls(options)
        callbacks.application_serializer.set(performer.serializer)
        django_support.close_connections()
        for module in _LATE_IMPORTS:
            import_module(module)
        for name in ("fenced", "save_running"):
            script(name)
        # Python specializes bytecode that has run a few times, and every fork then inherits that.
        for _ in range(20):
            performer.warm_up()
        return performer

    def _queue(self, name: str) -> Queue:
        return self.queue_class(name, self.connection, job_class=self.job_class, serializer=self.serializer)

    def _make_rehearsal(self) -> Run:
        job = Job.create(
            "operator.index", (1,), connection=self.connection, timeout=180, result_ttl=1, meta={"a": "b"}
        )
        job.enqueued_at = job.started_at = job.last_heartbeat = now()
        fields = job.to_dict() | {
            "status": "started",
            "origin": self.options.queues[0],
            keys.JOB_FUNCTION: "",
        }
        words = [
            word if isinstance(word, bytes) else str(word).encode()
            for pair in fields.items()
            for word in pair
        ]
        return Run("warm-up", "", 0.0, msgspec.msgpack.encode(words))

    def warm_up(self) -> None:
        """Takes a job's way ahead of the first job, which would otherwise wait for shared pages to be copied."""
        double = copy.copy(self)
        vars(double).update(
            perform_job=partial(_UNWATCHED_PERFORM_JOB, double),
            link=_NO_LINK,
            log=quietened(self.log),
            job_class=QuickJob,
            _has_own_classes=False,
        )
        Performer.run(double, self._rehearsal)
        del os.environ["RQ_JOB_ID"]

    def _restore(self, job_id: str, fields: dict[bytes, bytes]) -> Job:
        serializer = DefaultSerializer if _OUR_FUNCTION in fields else self.serializer
        if self.job_class is QuickJob:
            job = QuickJob.restored(job_id, fields, self._jobs_connection, serializer)
        else:
            job = self.job_class(job_id, connection=self._jobs_connection, serializer=serializer)
            job.restore(fields)
        RunningJob.current[0] = job
        return job

    def _settlement(self, job: Job, message: str | None = None) -> Settlement:
        self.link.will_settle()
        claim = Claim(job.id, self._task.token, message=message)
        return Settlement(self, job, claim, self._task.taken_at, patient=True)

    def run(self, task: Run) -> Outcome:
        self._task: Run | Conclude = task
        self._outcome = _SETTLED
        os.environ["RQ_JOB_ID"] = task.job
        if task.environment:
            os.environ.update(task.environment)
        job = self._restore(task.job, read_hash(task.packed_hash))
        queue = self._queues.get(job.origin) or self._queue(job.origin)
        django_support.close_stale_connections()
        self.perform_job(job, queue, None)  # type: ignore[arg-type]
        django_support.close_stale_connections()
        # An idle process must not hold on to a job's arguments and result.
        RunningJob.current[0] = self._attributes = self._error = None
        return self._outcome._replace(is_clean=False) if task.environment else self._outcome

    def conclude(self, task: Conclude) -> Outcome:
        self._task = task
        verdict = task.verdict
        # That option is about a job's exceptions. Why we ended a job is always recorded.
        self.disable_default_exception_handler = False
        self.link.will_settle()
        fields: Any = patiently(lambda: self.connection.hgetall(keys.job(task.job)))
        if is_current(fields, task.token):
            job = self._restore(task.job, fields)
            job.ended_at = now()
            if not verdicts.runs_again(verdict, fields):
                self._call_back(job, verdict)
            verdicts.apply(verdict, self._settlement(job, verdict.message), fields)
        if sentry := sys.modules.get("sentry_sdk"):
            sentry.flush()
        return Outcome(failed=True, is_clean=False)

    def _call_back(self, job: Job, verdict: Verdict) -> None:
        if verdict == verdicts.STOPPED:
            callbacks.call_on_stopped(job)
        else:
            job._status = JobStatus.FAILED
            callbacks.call_on_failure(job, verdict.reason, verdicts.text_of(verdict))

    # The steps of `perform_job`.

    def prepare_job_execution(self, job: Job, remove_from_intermediate_queue: bool = False) -> None:
        """Taking the job has written all that RQ writes here."""
        job.func_name  # noqa: B018 - loading its data changes attributes, which must happen before the copy
        self._attributes = vars(job).copy()

    def handle_execution_ended(self, job: Job, queue: Queue, heartbeat_ttl: int) -> None:
        job.ended_at = job.last_heartbeat = now()
        self.link.job_has_ended()

    def handle_exception(self, job: Job, *exc_info: Any) -> None:
        self._error = exc_info[1]
        try:
            super().handle_exception(job, *exc_info)
        except Exception:
            self.log.exception("an exception handler failed on job %s", job.id)

    def handle_job_failure(  # type: ignore[override]
        self, job: Job, queue: Queue, exc_string: str = "", **_: Any
    ) -> None:
        job._result = None  # it may be what could not be written
        timed_out = isinstance(self._error, JobTimeoutException)
        self._outcome = Outcome(failed=True, is_clean=isinstance(self._error, Exception) and not timed_out)
        last_line = exc_string.rstrip().rpartition("\n")[2][:300]
        message = str(self._error) if isinstance(self._error, commands.CommandFailed) else last_line
        # Python would not encode half of a surrogate pair, and the failure would go unrecorded.
        message, exc_string = (
            text.encode(errors="backslashreplace").decode() for text in (message, exc_string)
        )
        self._settlement(job, message).fail("timed-out" if timed_out else "exception", exc_string)

    def handle_job_retry(self, job: Job, queue: Queue, retry: Retry, **_: Any) -> None:  # type: ignore[override]
        self._settlement(job).retry_as_returned(retry)

    def handle_job_success(self, job: Job, queue: Queue, **_: Any) -> None:  # type: ignore[override]
        result_ttl = job.get_result_ttl(self.default_result_ttl)
        if self._is_plain(job, result_ttl) and (success := self._success(job, result_ttl)):
            self._outcome = Outcome(success)
        elif not self._settlement(job).succeed():
            job.webhooks = []

    def _is_plain(self, job: Job, result_ttl: int) -> bool:
        if self._has_own_classes or not (result_ttl > 0 or result_ttl == -1):
            return False
        if job.repeats_left or job.rate_limit_key or job.webhooks:
            return False
        attributes = vars(job)
        for name in _CHANGED_BY_RUNNING:
            self._attributes[name] = attributes[name]
        # Equal objects are told by their identity first, so arguments such as arrays are never compared.
        return bool(self._attributes == attributes)

    def _success(self, job: Job, result_ttl: int) -> Success | None:
        """None for a value that would hold up the others of its batch."""
        value: str | bool = False
        if job._result is not None:
            try:
                serialized = job.serializer.dumps(job._result)
            except Exception:
                serialized = job.serializer.dumps(UNSERIALIZABLE_RETURN_VALUE_PAYLOAD)
            if len(serialized) > _LARGEST_BATCHED_VALUE:
                return None
            value = b64encode(serialized).decode()
        assert job.started_at and job.ended_at
        return Success(
            value,
            str(result_ttl),
            msgspec.to_builtins(job.started_at),  # as RQ writes dates, in a tenth of the time
            msgspec.to_builtins(job.ended_at),
            repr(self._task.taken_at),
            repr(job.ended_at.timestamp()),
            bool(job._dependency_ids),
            (job.ended_at - job.started_at).total_seconds(),
        )
