"""Losses over risks (bags, grades), given the true grades (bags,). One value per bag."""

from torch import Tensor
from torch.nn import functional


def sosr(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Smooth one-sided regression: push the true grade's risk below its cost, the others above."""
    sides = 2 * functional.one_hot(truth, risks.shape[-1]) - 1
    return functional.softplus(sides * (risks - costs[truth])).sum(dim=-1)


def cross_entropy(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Cross-entropy with risks as negated logits. Every mistake costs the same."""
    return functional.cross_entropy(-risks, truth, reduction="none")


LOSSES = {"sosr": sosr, "cross-entropy": cross_entropy}
