"""The scheduler: a pure planner, and the loop and duties that feed it and commit for it."""
