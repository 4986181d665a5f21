"""Throughput and latency against the peers."""

from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median
from urllib.request import urlopen

from benchmarks import peers
from benchmarks.measuring import heading, row
from benchmarks.ours import fleet
from tests.harness.server import free_port

LATENCY_SAMPLES = 50


def _ours(server, jobs, **options):
    with fleet(server, **options) as bench:
        return bench.throughput(jobs)


def _in_turn(contenders, rounds):
    """Takes turns, so that a slow spell of the machine falls on all alike. Returns each one's median run."""
    runs = {title: [] for title in contenders}
    for _ in range(rounds):
        for title, measure in contenders.items():
            runs[title].append(measure())
    return {title: sorted(results)[len(results) // 2] for title, results in runs.items()}


def throughput(server, rounds):
    versions = {peer: peers.install(peer) for peer in peers.PEERS}
    forking_rq = 0
    for at_once, jobs in ((1, 2000), (32, 30_000)):
        heading(f"No-op jobs a second, 2 workers x {at_once}")
        ours = {
            "reused processes, 1 replica": {"jobs": jobs},
            "reused processes, 2 replicas": {"jobs": jobs, "replicas": 2},
            "a fresh process for each job": {"jobs": 800, "reuse": False},
        }
        contenders = {
            title: lambda options=options | {"at_once": at_once}: _ours(server, **options)
            for title, options in ours.items()
        }
        contenders |= {
            peer: lambda peer=peer, n=at_once: peers.throughput(peer, server, n) for peer in versions
        }
        # No target rests on the figures for one job at a time.
        results = _in_turn(contenders, rounds if at_once > 1 else 1)
        for peer, version in versions.items():
            row(f"{peer.title} ({version})", f"{results[peer]:,.0f}")
        fastest, forking_rq = max(map(results.get, versions)), max(forking_rq, results[peers.FORKING_RQ])
        for title, options in ours.items():
            rate, is_fresh = results[title], "reuse" in options
            ratio = rate.jobs_a_second / (forking_rq if is_fresh else fastest)
            target = "2.5x forking RQ at its best" if is_fresh else "2x the fastest peer"
            row(
                f"makeroom, {title}",
                f"{rate.jobs_a_second:,.0f} = {ratio:.2f}x",
                target if at_once > 1 else "",
            )
            print(
                "    CPU per job, in microseconds:",
                *(f"{role} {n:.0f};" for role, n in rate.microseconds.items()),
            )


def latency(server, rounds):
    def ours(reuse):
        with fleet(server, at_once=1, reuse=reuse) as bench:
            return median(bench.latencies(LATENCY_SAMPLES))

    heading("Enqueue to first line when idle, p50")
    contenders = {
        peer: lambda peer=peer: median(peers.latencies(peer, server, LATENCY_SAMPLES)) for peer in peers.PEERS
    }
    versions = {peer: peers.install(peer) for peer in peers.PEERS}
    results = _in_turn(contenders | {"fresh": lambda: ours(False), "reused": lambda: ours(True)}, rounds)
    for peer, version in versions.items():
        row(f"{peer.title} ({version})", f"{results[peer] * 1000:.2f} ms")
    for mode, peer, target in (
        ("fresh", peers.FORKING_RQ, "0.33x forking RQ"),
        ("reused", peers.CELERY, "1x Celery"),
    ):
        ratio = results[mode] / results[peer]
        row(
            f"makeroom, {mode} processes",
            f"{results[mode] * 1000:.2f} ms = {ratio:.2f}x",
            f"at most {target}",
        )


def _scraped_every_second(server):
    address = f"127.0.0.1:{free_port()}"
    with fleet(server, replica_arguments=("--http", address)) as bench, ThreadPoolExecutor(1) as pool:
        rate = pool.submit(bench.throughput, 30_000)
        while not wait([rate], timeout=1).done:
            # The replica is paused while jobs are enqueued.
            with urlopen(f"http://{address}/metrics", timeout=60) as answer:
                answer.read()
        return rate.result()


def metrics(server, rounds):
    heading("The cost of metrics")
    results = _in_turn(
        {"off": lambda: _ours(server, 30_000), "on": lambda: _scraped_every_second(server)}, rounds
    )
    off, on = (results[state].jobs_a_second for state in ("off", "on"))
    row("jobs a second when scraped every second, against off", f"{on:,.0f} = {on / off:.3f}x", "above 0.95x")
