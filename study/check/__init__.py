"""`python -m study.check`: tries what a study needs of a machine, with no network or data."""
