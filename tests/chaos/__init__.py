"""`scripts/chaos`: a seeded run of a real fleet under faults, and the checker that judges it."""
