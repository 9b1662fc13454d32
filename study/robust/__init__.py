"""The mathematics: the objective, TrH, losses, attacks, the threat and the baselines."""
