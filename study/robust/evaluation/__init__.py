"""Scoring a model with AutoAttack."""
