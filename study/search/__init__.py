"""Which trial runs next and when it stops, on Ray Tune and Optuna."""
