"""Chooses the settings that the user left open, so that a study fills `search.hours`."""
