"""The heads of Carneiro et al., which grade a whole image from one vector: plain or Bayesian."""

import math
from typing import Self

import numpy as np
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from napari_confgrade.confidence.outputs import Outputs
from napari_confgrade.models.heads.protocol import HeadShape

_FIRST_RATE = 0.1
_SOFTNESS = 0.1  # of the concrete distribution that stands in for a Bernoulli one
_PRIOR_LENGTH = 0.01
_SAMPLED_RISKS = 50
_LOG_VARIANCES = -30, 10


class ConcreteLinear(nn.Linear):
    """A linear layer that learns the dropout rate of its inputs (Gal et al. 2017)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.rate_logit = nn.Parameter(torch.tensor([_FIRST_RATE]).logit())

    @property
    def rate(self) -> Tensor:
        return self.rate_logit.sigmoid()[0]

    def sample(self, units: Tensor, noise: Generator) -> Tensor:
        """Apply the layer with dropout. Each index of the first axis gets a mask of its own."""
        shape = len(units), *[1] * (units.ndim - 2), self.in_features
        samples = torch.rand(shape, generator=noise, device=units.device).logit(eps=1e-7)
        dropped = torch.sigmoid((self.rate_logit + samples) / _SOFTNESS)
        return self(units * (1 - dropped) / (1 - self.rate))

    def divergence(self) -> Tensor:
        """The regulariser: the KL divergence from the prior. It pulls the rate towards 0.5."""
        entropy = torch.special.entr(self.rate) + torch.special.entr(1 - self.rate)
        size = _PRIOR_LENGTH**2 * self.weight.square().sum() / (1 - self.rate)
        return size - self.in_features * entropy


class ImageHead(nn.Module):
    """The plain head: one linear layer. Its risks are its negated logits."""

    def __init__(self, width: int, grades: int) -> None:
        super().__init__()
        # Running statistics, because a backbone's vectors drift while it is fine-tuned.
        self.standardise = nn.BatchNorm1d(width, eps=1e-3, affine=False)
        self.output = nn.Linear(width, grades)

    def loss(self, vectors: Tensor, truth: Tensor, noise: Generator, images: int) -> Tensor:
        """The mean loss of a batch. `images` is the size of the training set."""
        return functional.cross_entropy(-self.output(self.standardise(vectors)), truth)

    @torch.no_grad()
    def outputs(self, vectors: np.ndarray, passes: int) -> Outputs:
        """The outputs for image vectors (N, width). No image affects another's."""
        risks = self.output(self._standardised(vectors))
        return Outputs(risks[:, None, None].cpu().numpy())

    def _standardised(self, vectors: np.ndarray) -> Tensor:
        units = torch.tensor(vectors, dtype=torch.float32, device=self.output.weight.device)
        return self.standardise.eval()(units)

    @torch.no_grad()
    def randomise(self, generator: Generator) -> Self:
        for layer in self.children():
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5
                layer.weight.uniform_(-bound, bound, generator=generator)
                # There are only as many ReLU units as grades, so all of them must start alive.
                layer.bias.fill_(0 if layer is self.output else 1)
        return self

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy().copy() for name, value in self.state_dict().items()}

    @classmethod
    def load(cls, arrays: dict[str, np.ndarray], shape: HeadShape) -> Self:
        head = cls(shape.width, shape.grades)
        head.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        return head.requires_grad_(False).eval()

    def run(self, vectors: np.ndarray, passes: int = 0) -> "ImageOutput":
        return ImageOutput(self.outputs(vectors, passes))


class BayesianHead(ImageHead):
    """A head with concrete dropout, which predicts a risk and its variance for each grade."""

    output: ConcreteLinear

    def __init__(self, width: int, grades: int) -> None:
        super().__init__(width, grades)
        self.hidden = ConcreteLinear(width, grades)
        self.output = ConcreteLinear(grades, 2 * grades)

    def loss(self, vectors: Tensor, truth: Tensor, noise: Generator, images: int) -> Tensor:
        risks, variances = self._sample(self.standardise(vectors), noise)
        divergence = self.hidden.divergence() + self.output.divergence()
        return aleatoric_loss(risks, variances, truth, noise) + divergence / images

    @torch.no_grad()
    def outputs(self, vectors: np.ndarray, passes: int) -> Outputs:
        """Outputs over MC passes. Risks come from the mean probabilities (the paper's eq. 3)."""
        units = self._standardised(vectors)
        noise = torch.Generator(units.device).manual_seed(0)
        risks, variances = self._sample(units.expand(passes, -1, -1), noise)
        mean = math.log(passes) - (-risks).log_softmax(dim=-1).logsumexp(dim=0)
        arrays = mean[:, None, None], risks.transpose(0, 1)[:, None], variances.mean(dim=(0, 2))
        return Outputs(*(array.cpu().numpy() for array in arrays))

    def _sample(self, units: Tensor, noise: Generator) -> tuple[Tensor, Tensor]:
        hidden = torch.relu(self.hidden.sample(units, noise))
        risks, log_variances = self.output.sample(hidden, noise).chunk(2, dim=-1)
        return risks, log_variances.clamp(*_LOG_VARIANCES).exp()


def aleatoric_loss(risks: Tensor, variances: Tensor, truth: Tensor, noise: Generator) -> Tensor:
    """Kendall and Gal's loss: cross-entropy of the mean probabilities under Gaussian noise."""
    samples = torch.randn((_SAMPLED_RISKS, *risks.shape), generator=noise, device=risks.device)
    log_p = (-(risks + variances.sqrt() * samples)).log_softmax(dim=-1).logsumexp(dim=0)
    return functional.nll_loss(log_p - math.log(_SAMPLED_RISKS), truth)


class ImageOutput:
    """The HeadOutput for a whole image, as a bag of one tile."""

    scores = np.zeros((1, 1))

    def __init__(self, outputs: Outputs) -> None:
        self._outputs, self.tile_risks = outputs, outputs.risks

    def risks(self, tiles: np.ndarray) -> np.ndarray:
        return self.tile_risks[0]

    def outputs(self, tiles: np.ndarray, *, folds: int) -> Outputs:
        return self._outputs
