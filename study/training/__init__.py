"""The loop, one step, validation and data parallelism."""
