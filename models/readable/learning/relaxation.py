"""The hard tree as a soft one, so that its oblique splits and its leaves can move together by gradient descent."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.learning.binning import BinnedData, Floats, Index
from treetune.models.readable.learning.hard_tree import DecisionNode, Leaf, Subtree, nodes
from treetune.models.readable.learning.leaves.fitter import LeafFitter
from treetune.models.readable.learning.objective import Objective, RoutedNode
from treetune.models.readable.learning.splits.kinds import ObliqueSplit, Split
from treetune.models.training.deadline import Deadline
from treetune.models.training.loop import train
from treetune.models.training.neural_tree import Trainee
from treetune.models.training.rows import Batch, Rows, TrainingData

_SHARPENING = 8.0  # how many times sharper the sigmoids are at the end than at the start
_MAX_SPLIT_TERMS = 3
_FAR = 1e3  # a distance from the boundary at which a row gives a split no gradient
_MAX_LOGIT = 30
_REGRESSION_LEAF_RATE = 0.3
_ROWS_TO_CHOOSE_AN_EPOCH = 2_000


def relax(tree: Subtree, objective: Objective, config: ReadableConfig, deadline: Deadline) -> Subtree:
    """Return the tree with the same terms in each split and leaf, and weights that were trained together."""
    splits = [node.split for node in nodes(tree) if isinstance(node, DecisionNode)]
    if not any(isinstance(split, ObliqueSplit) and len(split.terms) > 1 for split in splits):
        return tree
    soft = _SoftTree(tree, objective, config.sharpness)
    leaf_inputs = torch.from_numpy(objective.leaves.x).float()
    targets = torch.from_numpy(objective.leaves.y).float()
    rows = Rows.of(soft.splits.inputs, leaf_inputs, targets)
    training = rows.take(torch.from_numpy(objective.data.training))
    # The loop keeps the best epoch, which the fold's validation rows must have no say in.
    train(soft, TrainingData(training, training.sample(_ROWS_TO_CHOOSE_AN_EPOCH)), config, deadline)
    return _rebuilt(tree, soft.splits.hardened(), soft.leaves.hardened())


def _rebuilt(tree: Subtree, splits: Iterator[Split], leaves: Iterator[Leaf]) -> Subtree:
    """Return a tree of the same shape, with other splits and leaves that come in the order of `nodes`."""
    if isinstance(tree, Leaf):
        return next(leaves)
    return DecisionNode(next(splits), _rebuilt(tree.yes, splits, leaves), _rebuilt(tree.no, splits, leaves))


class _SoftTree(Trainee):
    """A tree in which a row reaches every leaf with some probability."""

    def __init__(self, tree: Subtree, objective: Objective, sharpness: float) -> None:
        super().__init__()
        self._first_sharpness = sharpness
        self._sharpness = sharpness
        self._classifies = objective.leaves.classifies
        routed_nodes = list(objective.route_all(tree))
        self.splits = _SoftSplits(routed_nodes, objective.data)
        self.leaves = _SoftLeaves(routed_nodes, objective.leaves)
        self._paths = _path_matrix(tree)

    def set_progress(self, progress: float) -> None:
        self._sharpness = self._first_sharpness * _SHARPENING**progress

    def rate_factor(self, parameter_name: str) -> float:
        return _REGRESSION_LEAF_RATE if parameter_name.startswith("leaves.") and not self._classifies else 1.0

    def loss(self, batch: Batch) -> Tensor:
        """Return the expected loss of the leaf that a row is sent to, which asks each leaf to be right alone."""
        split_inputs, leaf_inputs, y = batch
        logits = self._sharpness * self.splits.margins(split_inputs)
        log_turns = F.logsigmoid(torch.cat([logits, -logits], 1).clamp(-_MAX_LOGIT, _MAX_LOGIT))
        reach = (log_turns @ self._paths).clamp(min=-_MAX_LOGIT).exp()  # [B, leaves]
        if not leaf_inputs.shape[1]:
            return (reach * self.leaves.constant_losses(y)).sum(1).mean()
        losses = self.leaves.linear_losses(leaf_inputs, y)
        return (reach.T * losses).sum(0).mean()


def _path_matrix(tree: Subtree) -> Tensor:
    """Return [2 * splits, leaves]: 1 where a leaf is below a split's yes side, and then the same for the no sides."""
    leaves = [node for node in nodes(tree) if isinstance(node, Leaf)]
    decisions = [node for node in nodes(tree) if isinstance(node, DecisionNode)]
    sides = [node.yes for node in decisions] + [node.no for node in decisions]
    below_sides = [set(nodes(side)) for side in sides]
    return torch.tensor([[float(leaf in below) for leaf in leaves] for below in below_sides])


@dataclass(frozen=True)
class _Whitening:
    """`matrix @ (values - centre)` has nearly uncorrelated terms of unit variance."""

    centre: Floats
    matrix: Floats

    @staticmethod
    def of(values: Floats) -> "_Whitening":
        """Fit it to [terms, rows]."""
        centre = values.mean(1)
        spread = values.std(1)
        spread = np.where(spread > 1e-9 * np.abs(centre), spread, np.maximum(np.abs(centre), 1.0))
        scaled = (values - centre[:, None]) / spread[:, None]
        correlation = scaled @ scaled.T / values.shape[1] + 0.01 * np.eye(len(values))
        return _Whitening(centre, np.linalg.inv(np.linalg.cholesky(correlation)) / spread)


class _SoftSplits(nn.Module):
    """All splits, each as a unit direction and an offset. Only the oblique ones move.

    Each sees its terms whitened on its own rows, so one rate and one sharpness suit them all.
    """

    def __init__(self, routed_nodes: list[RoutedNode], data: BinnedData) -> None:
        super().__init__()
        decisions = [routed for routed in routed_nodes if isinstance(routed.node, DecisionNode)]
        self._splits = [routed.node.split for routed in routed_nodes if isinstance(routed.node, DecisionNode)]
        self._whitenings: dict[int, _Whitening] = {}
        all_rows = np.arange(len(data.bins))
        inputs = np.zeros((len(decisions), _MAX_SPLIT_TERMS, len(all_rows)), np.float32)
        directions = np.zeros((len(decisions), _MAX_SPLIT_TERMS))
        offsets = np.zeros(len(decisions))
        for index, (split, routed) in enumerate(zip(self._splits, decisions, strict=True)):
            if not isinstance(split, ObliqueSplit):
                inputs[index, 0] = np.where(split.holds(data, all_rows), -_FAR, _FAR)
                directions[index, 0] = 1
                continue
            values = data.values(split.terms, all_rows)
            whitening = _Whitening.of(values[:, routed.rows])
            direction = np.linalg.solve(whitening.matrix.T, split.weights)
            length = np.linalg.norm(direction)
            inputs[index, : len(values)] = whitening.matrix @ (values - whitening.centre[:, None])
            directions[index, : len(values)] = direction / length
            offsets[index] = (split.threshold - whitening.centre @ split.weights) / length
            self._whitenings[index] = whitening
        self.inputs = torch.from_numpy(inputs).permute(2, 1, 0).contiguous()  # [rows, terms, splits]
        self.directions = _parameter(directions.T)  # [terms, splits]
        self.offsets = _parameter(offsets)

    def margins(self, inputs: Tensor) -> Tensor:
        """Return how far on the yes side of each split each row is. [B, terms, splits] -> [B, splits]"""
        return self.offsets - (inputs * F.normalize(self.directions, dim=0)).sum(1)

    def hardened(self) -> Iterator[Split]:
        """Yield each split with its trained weights, in the user's units again."""
        directions = F.normalize(self.directions.detach(), dim=0).T.double().numpy()
        offsets = self.offsets.tolist()
        for index, split in enumerate(self._splits):
            if isinstance(split, ObliqueSplit):
                whitening = self._whitenings[index]
                weights = directions[index, : len(split.terms)] @ whitening.matrix
                threshold = float(offsets[index] + weights @ whitening.centre)
                yield ObliqueSplit(split.terms, tuple(weights.tolist()), threshold)
            else:
                yield split


class _SoftLeaves(nn.Module):
    """All leaves. Each sees its terms centred on its own rows, and a weight that is zero stays so."""

    def __init__(self, routed_nodes: list[RoutedNode], fitter: LeafFitter) -> None:
        super().__init__()
        self._classifies = fitter.classifies
        self._leaves = [routed.node for routed in routed_nodes if isinstance(routed.node, Leaf)]
        centres = np.stack([_centre(fitter.x, routed.rows) for routed in routed_nodes if isinstance(routed.node, Leaf)])
        no_weights = np.zeros((len(fitter.terms), fitter.n_outputs))
        weights = np.stack([no_weights if leaf.weights is None else leaf.weights for leaf in self._leaves])
        biases = np.stack([leaf.bias for leaf in self._leaves])
        no_limits = (np.full(fitter.n_outputs, -np.inf), np.full(fitter.n_outputs, np.inf))
        limits = np.array([leaf.limits or no_limits for leaf in self._leaves], np.float32)

        self._centres = torch.from_numpy(centres).float()  # [leaves, terms]
        self._used = torch.from_numpy(weights != 0).float()
        self._lowest, self._highest = torch.from_numpy(limits)[..., None].unbind(1)  # [leaves, outputs, 1]
        self.weight = _parameter(weights)  # [leaves, terms, outputs]; the optimizer decays what has this name
        self.centred_bias = _parameter(biases + (centres[:, None] @ weights)[:, 0])

    def constant_losses(self, y: Tensor) -> Tensor:
        """Return each row's loss at each leaf, as [B, leaves], where there are no terms."""
        bias, _ = self._bias_and_weights()
        if self._classifies:
            return -y @ bias.log_softmax(1).T
        return (bias - y[:, None]).square().mean(2)

    def linear_losses(self, x: Tensor, y: Tensor) -> Tensor:
        """Return each leaf's loss on each row, as [leaves, B]."""
        bias, weights = self._bias_and_weights()
        # [leaves, outputs, B]: a softmax across so few outputs is slow unless the rows come last
        outputs = (weights.transpose(1, 2).flatten(0, 1) @ x.T).view(*bias.shape, -1) + bias[:, :, None]
        if self._classifies:
            return -(outputs.log_softmax(1) * y.T).sum(1)
        return (outputs.clamp(self._lowest, self._highest) - y.T).square().mean(1)

    def hardened(self) -> Iterator[Leaf]:
        """Yield each leaf with its trained bias and weights."""
        all_biases, all_weights = (part.detach().double().numpy() for part in self._bias_and_weights())
        for leaf, bias, weights in zip(self._leaves, all_biases, all_weights, strict=True):
            yield replace(leaf, bias=bias, weights=None if leaf.weights is None else weights)

    def _bias_and_weights(self) -> tuple[Tensor, Tensor]:
        """Return them for terms that are not centred."""
        weights = self.weight * self._used
        return self.centred_bias - (self._centres[:, :, None] * weights).sum(1), weights


def _centre(x: Floats, rows: Index) -> Floats:
    return np.asarray(x.take(rows, axis=0).sum(0) / max(len(rows), 1))


def _parameter(values: Floats) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(values).float().contiguous())
