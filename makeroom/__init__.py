"""A resource-aware scheduler for RQ jobs."""
