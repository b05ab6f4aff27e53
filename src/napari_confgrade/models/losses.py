"""Losses over risks (bags, grades), given the true grades (bags,). One value per bag."""

import torch
from torch import Tensor
from torch.nn import functional


def sosr(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Smooth one-sided regression: push the true grade's risk below its cost, the others above."""
    sides = 2 * functional.one_hot(truth, risks.shape[-1]) - 1
    return functional.softplus(sides * (risks - costs[truth])).sum(dim=-1)


def cross_entropy(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Cross-entropy with risks as negated logits. Every mistake costs the same."""
    return functional.cross_entropy(-risks, truth, reduction="none")


def sosr_at_most(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """SOSR loss where `truth` is only an upper bound: just the worse grades are penalised."""
    return (functional.softplus(costs[truth] - risks) * _worse(risks, truth)).sum(dim=-1)


def cross_entropy_at_most(risks: Tensor, truth: Tensor, costs: Tensor) -> Tensor:
    """Cross-entropy where `truth` is only an upper bound: −log P(that grade or milder)."""
    return -(-risks).log_softmax(-1).masked_fill(_worse(risks, truth), -torch.inf).logsumexp(-1)


def _worse(risks: Tensor, truth: Tensor) -> Tensor:
    return torch.arange(risks.shape[-1], device=risks.device) > truth[:, None]


LOSSES_AT_MOST = {"sosr": sosr_at_most, "cross-entropy": cross_entropy_at_most}
LOSSES = {"sosr": sosr, "cross-entropy": cross_entropy}
