"""Settles the attempts of a worker whose lease has run out."""

import logging
from typing import Any

from redis import Redis

from shared_state import keys
from shared_state.config import FleetSettings
from shared_state.fence import Claim
from shared_state.scripts import Call, run
from shared_state.settling import Settlement, callbacks_task, has_callbacks, is_current, reruns_left
from shared_state.stored import StoredReservation, StoredWorker, read_terms, read_worker
from shared_state.units import format_duration

log = logging.getLogger("makeroom")


def _settle(
    redis: Redis, worker: StoredWorker, reservation: StoredReservation, job_id: str, gone: bool
) -> bool:
    """Returns whether the attempt can be released. Until the worker is `gone`, it may still be running it."""
    if job_id in reservation.mutexes and not gone:
        return False
    fields: Any = redis.hgetall(keys.job(job_id))
    if not is_current(fields, reservation.token):
        # A canceled job may still be running there, and a worker that returns would stop it.
        return True
    name = worker.former_name or worker.name
    claim = Claim(
        job_id, reservation.token, message=f"worker {name} was lost while it ran", lapsed=worker.name
    )
    settlement = Settlement.on_behalf(redis, name, claim, fields)
    rerun = read_terms(reservation.terms).rerun_lost and reruns_left(fields) > 0
    retries = settlement.job.should_retry
    if not (gone or rerun or retries):
        return False
    text = f"worker-lost: {claim.message}. To run such jobs again, give them a Retry or set rerun_lost."
    task = callbacks_task(redis, settlement.job, "worker-lost", text, is_final=not retries)
    if settlement.replace_lost(
        "worker-lost", text, rerun=rerun, also=task if has_callbacks(fields) else None
    ):
        log.warning("job %s %s: %s", job_id, "runs again" if rerun or retries else "failed", claim.message)
    return True


def reap(redis: Redis, name: str, fleet: FleetSettings) -> None:
    answer = run(redis, Call("reap", {"worker": name, "settled": []}))
    if not answer:
        return
    silence, worker = answer[0], read_worker(answer[1])
    gone = worker.left or silence >= fleet.lost_after
    settled = [
        (job_id, reservation.token)
        for reservation in worker.ledger
        for job_id in reservation.jobs
        if _settle(redis, worker, reservation, job_id, gone)
    ]
    if settled:
        run(redis, Call("reap", {"worker": name, "settled": settled}))
    if len(settled) == sum(len(reservation.jobs) for reservation in worker.ledger):
        log.warning("worker %s is gone, after %s of silence", name, format_duration(silence))
