"""PGD whose steps shrink evenly from ε: with two, ε and then ε/2."""

from study.robust.attacks import register_attack
from study.robust.attacks.pgd import Pgd


@register_attack("pgd_decay")
class PgdDecay(Pgd):
    """Of a few equal steps, the last undoes much of those before it. A model can then learn to
    read the label from that one gradient, and loses its robustness."""

    def step_size(self, step: int, radius: float) -> float:
        return radius * (1 - step / self.settings.attack_steps)
