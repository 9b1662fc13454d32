"""Keeps MLflow's runs up to date with a study folder."""
