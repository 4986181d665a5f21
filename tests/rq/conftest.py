from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

pytest.register_assert_rewrite("tests.rq.scenarios", "tests.rq.site")

from tests.rq.site import Site  # noqa: E402


@pytest.fixture
def new_site(tmp_path):
    with ExitStack() as stack:
        yield lambda mode: stack.enter_context(closing(Site(mode, tmp_path / mode)))


@pytest.fixture
def compare(new_site):
    """Runs `story(site)`, which returns a dict, under a stock worker and ours. Returns what they all gave."""

    def compare(story, modes=("fresh", "reused")):
        sites = [new_site(mode) for mode in ("stock", *modes)]
        with ThreadPoolExecutor(len(sites)) as pool:
            stories = [pool.submit(story, site) for site in sites]
        stock, *others = (told.result() for told in stories)
        differences = [
            f"{name}\n  stock: {stock.get(name)}\n  {mode}: {ours.get(name)}"
            for mode, ours in zip(modes, others, strict=True)
            for name in sorted(stock.keys() | ours.keys())
            if stock.get(name) != ours.get(name)
        ]
        assert not differences, "\n".join(differences)
        return stock

    return compare
