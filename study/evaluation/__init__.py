"""The attacks that score a model, their progress and their summary."""
