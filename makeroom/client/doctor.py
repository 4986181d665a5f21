"""Doctor's whole report."""

from msgspec import Struct
from redis import Redis

from makeroom.client.checks import Finding, run_checks
from makeroom.client.sizing import SizeAdvice, advise
from replica.mirror import load_snapshot
from shared_state.changes import read_histories


class Diagnosis(Struct):
    ok: bool  # no finding is a problem
    findings: list[Finding]
    sizes: list[SizeAdvice]


def diagnose(redis: Redis) -> Diagnosis:
    snapshot, _ = load_snapshot(redis)
    snapshot.refresh()
    findings = run_checks(redis, snapshot)
    histories, _ = read_histories(redis)
    ok = all(finding.severity != "problem" for finding in findings)
    return Diagnosis(ok, findings, advise(snapshot.config, snapshot.known, histories))
