"""The teacher: a small residual network on embedded columns."""

import torch.nn.functional as F
from torch import Tensor, nn

from treetune.inputs.problem import Problem
from treetune.models.settings.config import EmbeddingConfig
from treetune.models.tabular.embedding import TableEmbedding
from treetune.models.training.neural_tree import Trainee, row_losses
from treetune.models.training.rows import Batch


class TeacherNetwork(Trainee):
    """An embedding, a dense layer, one residual block and a linear head. It takes `DenseEncoder`'s output.

    Args:
        problem: The task and the columns.
        config: Chooses the embedding.
        width: Of the hidden layers.
    """

    def __init__(self, problem: Problem, config: EmbeddingConfig, width: int) -> None:
        super().__init__()
        self._task = problem.task
        self.embedding = TableEmbedding(problem, config)
        self.dense = nn.Sequential(nn.Linear(self.embedding.d_out, width), nn.SiLU())
        self.residual = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        for parameter in self.residual[-1].parameters():  # the block starts as the identity
            nn.init.zeros_(parameter)
        self.head = nn.Linear(width, problem.n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        """Return the classes' scores or the standardised targets, as [B, outputs]."""
        hidden = self.dense(self.embedding(x))
        outputs: Tensor = self.head(hidden + self.residual(hidden))
        return outputs

    def loss(self, batch: Batch) -> Tensor:
        x, y = batch
        if self._task == "classification":
            return row_losses(self(x), y, self._task).mean()
        errors: Tensor = self(x) - y
        return errors.square().mean()

    def soft_labels(self, x: Tensor) -> Tensor:
        """Return the classes' probabilities or the standardised targets, as [B, outputs] in float64."""
        outputs: Tensor = self(x)
        if self._task == "classification":
            return F.log_softmax(outputs, -1).double().softmax(1)  # normalised again, to sum to 1 in float64
        return outputs.double()
