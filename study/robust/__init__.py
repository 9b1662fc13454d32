"""Models, attacks, the objective, the training loop and AutoAttack."""
