"""One linear layer that all studies share, under a softmax head for each."""

from typing import ClassVar

import numpy as np

from bidsapp.methods.multistudy.base import Linear, Study, StudyDecoder
from bidsapp.numerics.fanout import RandomState
from bidsapp.numerics.ranges import Interval

FEWEST_STEPS, MOST_STEPS, EPOCHS = 500, 3000, 20
"""For each study by default: enough steps to pass this often over the largest, within bounds."""
START_SCALE = 0.1


class MultiStudyClassifier(StudyDecoder):
    """Multi-study decoding (Mensch et al., 2017).

    Dropout on the latent units makes every head spread over all of them, so that a small
    study leans on what the others have taught the layer. See :class:`StudyDecoder` for ``fit``
    and the other attributes. Unlabelled samples are not used.

    Parameters
    ----------
    n_latent : int
        Units in the shared layer.
    input_dropout, latent_dropout : float
        The share of features and of units that is dropped from each sample. Less gives a
        larger gain from related studies, and a small loss from unrelated ones.
    size_power : float
        Studies are drawn in proportion to this power of their size. Above 0, a small study
        gains more from a large related one, but an unrelated one crowds it out of the layer.
    n_steps : int, optional
        Steps of Adam, each on a batch from one study. By default 500 to 3,000 for each study.
    batch_size : int
    learning_rate : float
        It falls to zero over the second half of the steps.
    random_state : int, Generator or None

    Attributes
    ----------
    latent_ : ndarray of shape (n_latent, n_features)
        The shared layer, on standardised features.
    """

    parameter_ranges: ClassVar = {
        "n_latent": Interval(1, integer=True),
        "input_dropout": Interval(0, 0.95),
        "latent_dropout": Interval(0, 0.95),
        "size_power": Interval(0, 1),
        "n_steps": Interval(1, integer=True, optional=True),
        "batch_size": Interval(1, integer=True),
        "learning_rate": Interval(0, strict=True),
    }

    def __init__(
        self,
        n_latent: int = 128,
        input_dropout: float = 0.4,
        latent_dropout: float = 0.85,
        size_power: float = 0.0,
        n_steps: int | None = None,
        batch_size: int = 64,
        learning_rate: float = 3e-3,
        random_state: RandomState = 0,
    ) -> None:
        self.n_latent = n_latent
        self.input_dropout = input_dropout
        self.latent_dropout = latent_dropout
        self.size_power = size_power
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def _solve(self, studies: list[Study], unlabelled: np.ndarray | None) -> list[Linear]:
        rng, n_features = np.random.default_rng(self.random_state), self.n_features_in_
        layer = _Adam(START_SCALE * rng.normal(size=(n_features, self.n_latent)) / n_features**0.5)
        # A head's last row is its intercept.
        heads = [_Adam(np.zeros((self.n_latent + 1, s.codes.max() + 1))) for s in studies]
        samples = [study.X.astype(np.float32) for study in studies]
        turns = self._turns(np.array([len(own) for own in samples]), rng)
        batches = [
            iter(rng.choice(len(s.X), (np.sum(turns == number), self.batch_size), p=s.shares))
            for number, s in enumerate(studies)
        ]
        for step, turn in enumerate(turns):
            rows, head = next(batches[turn]), heads[turn]
            inputs = samples[turn][rows] * _kept((len(rows), n_features), self.input_dropout, rng)
            kept = _kept((len(rows), self.n_latent), self.latent_dropout, rng)
            latents = inputs @ layer.values * kept
            errors = latents @ head.values[:-1] + head.values[-1]
            errors = np.exp(errors - errors.max(axis=1, keepdims=True))
            errors /= errors.sum(axis=1, keepdims=True)
            errors[np.arange(len(rows)), studies[turn].codes[rows]] -= 1
            rate = self.learning_rate * min(1, 2 * (1 - step / len(turns)))
            layer.descend(inputs.T @ (errors @ head.values[:-1].T * kept), rate)
            head.descend(np.vstack([latents.T @ errors, errors.sum(axis=0)]), rate)
        self.latent_ = layer.values.T.astype(float)
        return [(self.latent_.T @ head.values[:-1], head.values[-1]) for head in heads]

    def _turns(self, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The study of each step."""
        each = np.clip(EPOCHS * sizes.max() // self.batch_size, FEWEST_STEPS, MOST_STEPS)
        odds = sizes ** float(self.size_power)
        return rng.choice(len(sizes), self.n_steps or len(sizes) * each, p=odds / odds.sum())


def _kept(shape: tuple[int, int], dropout: float, rng: np.random.Generator) -> np.ndarray:
    """A dropout mask with a mean of one."""
    return (rng.random(shape, np.float32) >= dropout) * np.float32(1 / (1 - dropout))


class _Adam:
    """An array that follows gradients as in Kingma and Ba (2015), whatever their scale."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values.astype(np.float32)
        self.mean, self.square = np.zeros_like(self.values), np.zeros_like(self.values)
        self.n_steps = 0

    def descend(self, gradient: np.ndarray, rate: float) -> None:
        self.n_steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient * gradient - self.square)
        rate *= (1 - 0.99**self.n_steps) ** 0.5 / (1 - 0.9**self.n_steps)
        self.values -= float(rate) * self.mean / (np.sqrt(self.square) + 1e-6)
