"""What every family's encoder of tables or images does."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from treetune.inputs.dataset import Examples


class Encoder(nn.Module, ABC):
    """The step from rows as the dataset holds them to a tree's inputs.

    It holds buffers only, so its output can be computed once for all epochs.
    """

    worth_caching = True
    """Whether to compute the output once and keep it, where there is room."""
    keeps_units = False
    """Whether the tree takes and gives targets in the user's units, in float64."""

    @abstractmethod
    def fit(self, training: Examples) -> None:
        """Fill the buffers from training rows."""

    def encode_training(self, x: Tensor) -> Tensor:
        """Encode rows that it was fitted on. An encoder that learns from the targets keeps each row's own from it."""
        encoded: Tensor = self(x)
        return encoded


class IdentityEncoder(Encoder):
    """The encoder that changes no feature, for a model that is written in the user's units. It drops the words."""

    keeps_units = True
    worth_caching = False

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self._n_features = n_features

    def fit(self, training: Examples) -> None:
        """Learn nothing."""

    def forward(self, x: Tensor) -> Tensor:
        """Return the rows' features as they are."""
        return x[:, : self._n_features].contiguous()
