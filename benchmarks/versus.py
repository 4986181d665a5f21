"""Throughput and latency against the peers."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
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


def _in_turn(contenders, rounds, deciding=dict):
    """Takes turns, so that a slow spell of the machine falls on all alike. Returns each one's median run.

    After the first round only those go on that `deciding` picks from its results.
    """
    runs = {title: [measure()] for title, measure in contenders.items()}
    for title in [*deciding({title: results[0] for title, results in runs.items()})] * (rounds - 1):
        runs[title].append(contenders[title]())
    return {title: sorted(results)[len(results) // 2] for title, results in runs.items()}


def _rates(server, rounds, at_once, jobs):
    heading(f"No-op jobs a second, 2 workers x {at_once}")
    versions = {peer: peers.install(peer) for peer in peers.PEERS}
    ours = {
        "reused processes, 1 replica": {"jobs": jobs},
        "reused processes, 2 replicas": {"jobs": jobs, "replicas": 2},
        "a fresh process for each job": {"jobs": 800, "reuse": False},
    }
    contenders = {
        title: partial(_ours, server, at_once=at_once, **options) for title, options in ours.items()
    }
    # Forking RQ is faster with one worker to a core than with 32.
    contenders |= {
        peer: partial(peers.throughput, peer, server, 1 if peer == peers.FORKING_RQ else at_once)
        for peer in versions
    }
    results = _in_turn(
        contenders, rounds, lambda first: [*ours, peers.FORKING_RQ, max(versions, key=first.get)]
    )
    for peer, version in versions.items():
        row(f"{peer.title} ({version})", f"{results[peer]:,.0f}")
    for title, options in ours.items():
        rate, is_fresh = results[title], "reuse" in options
        ratio = rate.jobs_a_second / (
            results[peers.FORKING_RQ] if is_fresh else max(map(results.get, versions))
        )
        target = "2.5x forking RQ" if is_fresh else "2x the fastest peer"
        row(f"makeroom, {title}", f"{rate.jobs_a_second:,.0f} = {ratio:.2f}x", target if at_once > 1 else "")
        print(
            "    CPU per job, in microseconds:",
            *(f"{role} {n:.0f};" for role, n in rate.microseconds.items()),
        )


def throughput(server, rounds):
    _rates(server, rounds, 32, 20_000)


def one_at_a_time(server, rounds):
    _rates(server, 1, 1, 2000)


def latency(server, rounds):
    def ours(reuse):
        with fleet(server, at_once=1, reuse=reuse) as bench:
            return median(bench.latencies(LATENCY_SAMPLES))

    heading("Enqueue to first line when idle, p50")
    contenders = {
        peer: lambda peer=peer: median(peers.latencies(peer, server, LATENCY_SAMPLES)) for peer in peers.PEERS
    }
    versions = {peer: peers.install(peer) for peer in peers.PEERS}
    results = _in_turn(
        contenders | {"fresh": lambda: ours(False), "reused": lambda: ours(True)},
        rounds,
        lambda _: ["fresh", "reused", peers.FORKING_RQ, peers.CELERY],
    )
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
        rate = pool.submit(bench.throughput, 20_000)
        while not wait([rate], timeout=1).done:
            # The replica is paused while jobs are enqueued.
            with urlopen(f"http://{address}/metrics", timeout=60) as answer:
                answer.read()
        return rate.result()


def metrics(server, rounds):
    heading("The cost of metrics")
    results = _in_turn(
        {"off": lambda: _ours(server, 20_000), "on": lambda: _scraped_every_second(server)}, rounds
    )
    off, on = (results[state].jobs_a_second for state in ("off", "on"))
    row("jobs a second when scraped every second, against off", f"{on:,.0f} = {on / off:.3f}x", "above 0.95x")
