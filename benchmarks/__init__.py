"""Measures makeroom and its peers on one Redis. Run it with `scripts/bench`."""
