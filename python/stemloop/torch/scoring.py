"""Converts logits to pair scores: the output activations, the constraint layer and the blend of docs/model.md."""

from typing import Literal

import torch
from torch import Tensor, nn

from stemloop.torch.inputs import build_strength_table, compute_pair_strengths

Activation = Literal["sigmoid", "partner"]

CONSTRAINT_STEP_COUNT = 16
CONSTRAINT_INITIAL_VALUES = {
    "b": 0.5,
    "w": 1.0,
    "alpha": 0.005,
    "beta": 0.05,
    "alpha_decay": 0.99,
    "beta_decay": 0.99,
    "eta": 1.0,
}


def compute_partner_log_probabilities(logits: Tensor, allowed: Tensor) -> Tensor:
    """Returns [B, L, L + 1]: each base's log-probability of each partner, and last of being unpaired."""
    unpaired = logits.diagonal(0, 1, 2).unsqueeze(2)
    return torch.cat([torch.where(allowed, logits, -1e4), unpaired], 2).log_softmax(2)


def compute_scores(logits: Tensor, allowed: Tensor, activation: Activation) -> Tensor:
    """Returns scores from 0 to 1 for the symmetric `logits`. They are 0 where `allowed` is false."""
    if activation == "sigmoid":
        return logits.sigmoid() * allowed
    probabilities = compute_partner_log_probabilities(logits, allowed)[:, :, :-1].exp()
    return 0.5 * (probabilities + probabilities.mT)


class ConstraintLayer(nn.Module):
    """Unrolled primal-dual steps toward at most one partner per base, with seven learned scalars."""

    def __init__(self) -> None:
        super().__init__()
        self.p = nn.ParameterDict({name: torch.tensor(value) for name, value in CONSTRAINT_INITIAL_VALUES.items()})

    def forward(self, scores: Tensor, allowed: Tensor) -> Tensor:
        """Returns the constrained scores, [B, L, L]."""
        b, w, alpha, beta, alpha_decay, beta_decay, eta = (self.p[name] for name in CONSTRAINT_INITIAL_VALUES)
        pairing = scores * allowed
        gain = scores - b
        excess = pairing.sum(2) - 1
        multiplier = w * excess.relu()
        for _ in range(CONSTRAINT_STEP_COUNT):
            gradient = gain - (multiplier * (excess > 0)).unsqueeze(2)
            pairing = (pairing * (1 + alpha * (gradient + gradient.mT))).abs()
            pairing = (pairing - eta * alpha).clamp(0, 1)
            excess = pairing.sum(2) - 1
            multiplier = multiplier + beta * excess.relu()
            alpha = alpha * alpha_decay
            beta = beta * beta_decay
        return 0.5 * (pairing + pairing.mT)


class ScoringModule(nn.Module):
    """Computes the scores of `stemloop predict --format probabilities` from the logits of `network`.

    `blend` is the weight of `pair_probabilities` in the result.
    """

    strength_table: Tensor

    def __init__(
        self, network: nn.Module, activation: Activation, constraint: ConstraintLayer | None = None, blend: float = 0.0
    ) -> None:
        super().__init__()
        self.network = network
        self.activation = activation
        self.constraint = constraint
        self.blend = blend
        self.register_buffer("strength_table", build_strength_table(), persistent=False)

    def forward(
        self, tokens: Tensor, pair_probabilities: Tensor | None = None, features: Tensor | None = None
    ) -> Tensor:
        """Returns symmetric scores, [B, L, L]. Pass `pair_probabilities` if and only if the network takes them."""
        inputs = {"pair_probabilities": pair_probabilities, "features": features}
        arguments = {name: tensor for name, tensor in inputs.items() if tensor is not None}
        logits = self.network(tokens, **arguments).float()
        allowed = compute_pair_strengths(tokens, self.strength_table) > 0
        # A network may return NaN in the padding.
        scores = torch.where(allowed, compute_scores(0.5 * (logits + logits.mT), allowed, self.activation), 0)
        if self.constraint is not None:
            scores = self.constraint(scores, allowed)
        if pair_probabilities is not None:
            scores = torch.lerp(scores, pair_probabilities, self.blend)
        return scores * allowed
