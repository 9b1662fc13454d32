"""The study folder: the record of trials, checkpoints and the lock."""
