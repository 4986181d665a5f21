"""Reads what a process serves with `--http`."""

import re
from urllib.error import HTTPError
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.harness import wait_until

HTTP = ("--http", "0")


def address(process):
    return wait_until(lambda: re.search(r"metrics are at http://([\d.:]+)", process.log))[1]


def get(process, path):
    try:
        with urlopen(f"http://{address(process)}{path}", timeout=20) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def status(process, path):
    return get(process, path)[0]


class Scrape:
    def __init__(self, *processes):
        families = (f for each in processes for f in text_string_to_metric_families(get(each, "/metrics")[1]))
        self.samples = [sample for family in families for sample in family.samples]

    def series(self, name, *labels):
        return [s for s in self.samples if s.name == name and set(labels) <= set(s.labels.values())]

    def total(self, name, *labels):
        """The sum over the series that have these among their labels' values."""
        series = self.series(name, *labels)
        assert series, name
        return sum(sample.value for sample in series)
