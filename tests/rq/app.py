"""An application written for stock RQ."""

import asyncio
import logging
import os
import sys
import threading

from rq import Queue, Retry, get_current_job
from rq.job import Job


def note(connection, name, value):
    connection.rpush(f"notes:{name}", repr(value))


def noted(value="ran"):
    job = get_current_job()
    note(job.connection, job.id, value)
    return value


def in_order(name):
    note(get_current_job().connection, "order", name)


async def later(value):
    await asyncio.sleep(0)
    return value, get_current_job().id


class Account:
    def __init__(self, balance):
        self.balance = balance

    def add(self, amount):
        return self.balance + amount

    def __call__(self):
        return self.balance

    @classmethod
    def named(cls):
        return cls.__name__

    @staticmethod
    def double(amount):
        return 2 * amount


def look_around():
    job = get_current_job()
    return {
        "ids": (job.id, os.environ["RQ_JOB_ID"], job.worker_name, os.environ["RQ_WORKER_ID"]),
        "job": (job.get_status(), job.origin, job.description, job.timeout, job.meta, job.args, job.kwargs),
        "dates": job.created_at <= job.enqueued_at and job.started_at.utcoffset(),
        "ttl": job.connection.ttl(job.key),
        "registry": job in job.started_job_registry,
        "executions": [execution.worker_name for execution in job.get_executions()],
        "class": (isinstance(job, Job), job == Job.fetch(job.id, job.connection)),
        "timeout of its connection": job.connection.connection_pool.connection_kwargs["socket_timeout"],
    }


def report_progress(save):
    job = get_current_job()
    job.meta = {"progress": 50}
    getattr(job, save)()
    job.meta["progress"] = "never saved"


def change_own_job(**attributes):
    vars(get_current_job()).update(attributes)


def set_own_status(status):
    get_current_job().set_status(status)
    return "went on"


def enqueue_a_follower():
    job = get_current_job()
    Queue(connection=job.connection).enqueue(noted, job_id=f"{job.id}-follower", depends_on=job)


def unserializable():
    return threading.Lock()


def leave(status):
    sys.exit(status)


def runs_so_far():
    job = get_current_job()
    return job.connection.incr(f"runs:{job.id}")


def fail_at_first(times):
    if (runs := runs_so_far()) <= times:
        raise ValueError("not yet")
    return runs


def ask_for_retries(times, most, interval=0):
    return Retry(most, interval) if (runs := runs_so_far()) <= times else runs


def dependency_results():
    job = get_current_job()
    return [(other.id, other.get_status(), other.return_value()) for other in job.fetch_dependencies()]


def log_a_line():
    logging.getLogger("rq.worker").info("a line of the job's own")


def on_success(job, connection, result):
    note(connection, job.id, ("success", result, job.get_status(refresh=False), job.ended_at is not None))


def on_failure(job, connection, kind, error, traceback):
    note(connection, job.id, ("failure", kind.__name__, str(error), traceback is not None))


def on_stopped(job, connection):
    note(connection, job.id, "stopped")


def save_in_callback(job, *_):
    job.meta["called back"] = True
    job.save()


def enqueue_again(job, connection, *_):
    Queue(job.origin, connection).enqueue_job(job)


def broken_callback(*_):
    raise KeyError("in the callback")


def first_handler(job, kind, error, traceback):
    note(job.connection, job.id, ("first", kind.__name__))
    return str(error) != "handled"


def second_handler(job, kind, error, traceback):
    note(job.connection, job.id, ("second", kind.__name__))


class OwnJob(Job):
    def perform(self):
        note(self.connection, self.id, f"performed by {type(self).__name__}")
        return super().perform()


class OwnQueue(Queue):
    def push_job_id(self, job_id, *arguments, **options):
        note(self.connection, job_id, "pushed by OwnQueue")
        super().push_job_id(job_id, *arguments, **options)


def save_when_told():
    job = get_current_job()
    noted("started")
    job.connection.blpop("told")
    job.save_meta()
    job.save()
    noted("saved")


def rewrite_meta_and_fail():
    job = get_current_job()
    runs_so_far()
    noted(job.connection.hget(job.key, "makeroom:usage"))
    job.meta = {"progress": 50}
    job.save_meta()
    raise ValueError("again")
