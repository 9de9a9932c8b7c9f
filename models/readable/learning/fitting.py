"""Fits trees of any form and size to one set of rows: a fold's, or all."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch

from treetune.inputs.problem import Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.forms import Form
from treetune.models.readable.learning.alternation import alternate, refit_leaves
from treetune.models.readable.learning.binning import BinnedData, Floats
from treetune.models.readable.learning.growth.best_first import Growth, single_leaf
from treetune.models.readable.learning.hard_tree import Leaf, Subtree, count_leaves, nodes, replace_subtree
from treetune.models.readable.learning.leaves.fitter import LeafFitter
from treetune.models.readable.learning.leaves.linear import LinearLeafFitter
from treetune.models.readable.learning.objective import Objective
from treetune.models.readable.learning.pruning import prune
from treetune.models.readable.learning.relaxation import relax
from treetune.models.readable.learning.rounding.monotone import with_ordered_leaves
from treetune.models.readable.learning.rounding.tree import round_to_rules
from treetune.models.readable.learning.sample import Sample, target_matrix
from treetune.models.readable.learning.teacher.labelling import SoftLabels, label_with_teacher
from treetune.models.readable.rules import Rules
from treetune.models.readable.tree import ReadableTree
from treetune.models.training.deadline import Deadline

_REGROWN_SHARE = 0.25
_MAX_LEAVES_TO_REGROW = 128  # the time of pruning grows with their square
_CART_SHRINKAGE = {"regression": 1e-9, "classification": 0.05}  # plain means, but no probability of 0
_MAX_ROW_LOSS = 35.0  # of a classification, as the metric has it
_MAX_CLASSES_GROWN_WITH_FORMULAS = 10

# Each is a share of the time that is left when the step begins.
_TEACHER_TIME = 0.5
_REGROWTH_TIME = 0.3
_ALTERNATION_TIME = 0.5
_RELAXATION_TIME = 0.8


@dataclass(frozen=True)
class Draft:
    """A tree whose numbers are not yet rounded, with the objective that knows its features and terms."""

    tree: Subtree
    objective: Objective

    @property
    def size(self) -> float:
        """How many terms there are to read."""
        return sum(node.size if isinstance(node, Leaf) else self.objective.size(node) for node in nodes(self.tree))

    @property
    def training_cost(self) -> float:
        """The loss of the training rows, plus the price of the terms."""
        return self.objective.cost(self.tree, self.objective.data.training)


class TreeFitter:
    """Grows, improves and rounds trees on one sample. They share its bins, terms and teacher.

    Validation rows are only ever scored.

    Args:
        problem: The task and the columns.
        configs: For each kind of leaf, the limits on the tree and the settings of each step.
        sample: The rows.
        n_made_up: How many rows a teacher would add.

    Attributes:
        soft_labels: The teacher's answers, once a form has asked for them.
    """

    def __init__(self, problem: Problem, configs: dict[str, ReadableConfig], sample: Sample, n_made_up: int) -> None:
        self.soft_labels: SoftLabels | None = None
        self._problem = problem
        self._has_many_classes = (
            problem.task == "classification" and problem.n_outputs > _MAX_CLASSES_GROWN_WITH_FORMULAS
        )
        self._configs = configs
        self._sample = sample
        self._n_made_up = n_made_up
        self._rng = np.random.default_rng(int(torch.randint(2**31, ())))
        self._leaf_fitters: dict[tuple[str, bool], LeafFitter] = {}
        self._growths: dict[Form, tuple[Growth, Objective]] = {}
        self._formulas: dict[Subtree, Subtree] = {}

    def prepare(self, form: Form, deadline: Deadline) -> None:
        """Do what the form needs before its first split, unless that is done."""
        if form in self._growths:
            return
        if form.taught and self.soft_labels is None:
            teacher_deadline = deadline.share(_TEACHER_TIME)
            self.soft_labels = label_with_teacher(
                self._sample, self._n_made_up, self._problem, self._rng, teacher_deadline
            )
        objective = self._objective(form)
        growing = self._growing_objective(objective, form)
        self._growths[form] = Growth(single_leaf(growing), growing, self._rng, bool(form.cart_leaf_rows)), objective

    def grow(self, form: Form, n_leaves: int, hurry: Deadline, stop: Deadline) -> Draft:
        """Return the form's tree of at most `n_leaves`. The deadlines are those of `Growth.tree`."""
        self.prepare(form, hurry)
        growth, objective = self._growths[form]
        return Draft(growth.tree(n_leaves, hurry, stop), objective)

    def with_formulas(self, draft: Draft, form: Form, deadline: Deadline) -> Draft:
        """Give a grown tree the formulas that were put off, for as long as there is time."""
        if not self.puts_off_formulas(form):
            return draft
        objective = draft.objective
        tree = draft.tree
        leaves = [routed for routed in objective.route_all(tree) if isinstance(routed.node, Leaf)]
        for routed in sorted(leaves, key=lambda routed: -len(routed.rows)):
            if routed.node not in self._formulas and deadline.seconds_left:
                self._formulas[routed.node] = objective.leaves.fit(routed.rows, routed.mean, objective.price)
            tree = replace_subtree(tree, routed.node, self._formulas.get(routed.node, routed.node))
        return Draft(tree, objective)

    def puts_off_formulas(self, form: Form) -> bool:
        """Say whether the form is grown with constant leaves, and gets its formulas afterwards.

        Fitting many classes' formulas for each candidate split is far slower.
        """
        return form.leaves == "linear" and self._has_many_classes

    def improve(self, draft: Draft, n_leaves: int, deadline: Deadline, *, regrow: bool) -> Draft:
        """Run one round, and return the version with the least training cost, which may be `draft` itself."""
        objective = draft.objective
        tree = draft.tree
        objective.estimate_noise(float(objective.losses(tree, objective.data.training).sum()))
        if regrow and n_leaves <= _MAX_LEAVES_TO_REGROW:
            tree = self._regrow(tree, n_leaves, objective, deadline)
        tree = alternate(tree, objective, self._rng, deadline.share(_ALTERNATION_TIME))
        versions = [draft, Draft(tree, objective)]
        if deadline.seconds_left:
            versions.append(Draft(self._relax(tree, objective, deadline.share(_RELAXATION_TIME)), objective))
        return min(versions, key=lambda version: version.training_cost)

    def rules(self, draft: Draft) -> Rules:
        """Round a tree, and put its leaves in order along any monotone column on which it splits."""
        rules = round_to_rules(draft.tree, draft.objective, self._sample.scale)
        if not draft.objective.data.directions.any():
            return rules
        tree = ReadableTree(rules, self._problem)
        support = tree.count_rows(torch.from_numpy(self._sample.training.x).split(4096))
        return with_ordered_leaves(replace(rules, support=support), self._problem)

    def validation_losses(self, draft: Draft) -> Floats:
        """Return each validation row's log loss, or its mean squared error in the targets' units."""
        objective = draft.objective
        if objective.data.directions.any():
            losses = self._losses_of_rules(self.rules(draft))
        else:
            losses = objective.losses(draft.tree, objective.data.validation)
        if objective.leaves.classifies:
            return np.minimum(losses, _MAX_ROW_LOSS)
        return np.asarray(losses * 2 * np.square(self._sample.scale.spread).mean() / self._problem.n_outputs)

    def curve_losses(self, draft: Draft) -> tuple[float, float]:
        """Return the mean training and validation loss in the units of a learning curve."""
        objective = draft.objective
        factor = 1 if objective.leaves.classifies else 2 / self._problem.n_outputs
        training = objective.losses(draft.tree, objective.data.training).mean()
        validation = objective.losses(draft.tree, objective.data.validation).mean()
        return factor * float(training), factor * float(validation)

    def _losses_of_rules(self, rules: Rules) -> Floats:
        validation = self._sample.validation
        tree = ReadableTree(rules, self._problem)
        outputs = torch.cat([tree(x) for x in torch.from_numpy(validation.x).split(4096)])
        if self._problem.task == "classification":
            return np.asarray(-outputs.log_softmax(1).numpy()[np.arange(len(outputs)), validation.y])
        scale = self._sample.scale
        return np.asarray(np.square((outputs.numpy() - scale.mean) / scale.spread - validation.y).sum(1) / 2)

    def _objective(self, form: Form) -> Objective:
        config = self._configs[form.leaves]
        config = replace(
            config,
            splits=form.splits,
            split_features=1 if form.splits == "plain" else config.split_features,
            min_leaf_rows=form.cart_leaf_rows or config.min_leaf_rows,
        )
        leaves = self._leaf_fitter("cart" if form.cart_leaf_rows else form.leaves, form.taught)
        # Only boxes with constants can be put in order. In other trees a monotone column acts in the formulas alone.
        return Objective(leaves.data if form.is_classic else leaves.data.without_monotone(), leaves, config)

    def _growing_objective(self, objective: Objective, form: Form) -> Objective:
        if not self.puts_off_formulas(form):
            return objective
        return Objective(objective.data, self._leaf_fitter("constant", form.taught), objective.config)

    def _leaf_fitter(self, kind: str, taught: bool) -> LeafFitter:
        if (kind, taught) not in self._leaf_fitters:
            if kind == "constant":
                fitter = self._bin(self.soft_labels if taught else None)
            elif kind == "cart":
                constants = self._leaf_fitter("constant", taught)
                config = replace(self._configs["constant"], shrinkage=_CART_SHRINKAGE[self._problem.task])
                fitter = LeafFitter(constants.data, constants.y, self._problem, config)
            else:
                constants = self._leaf_fitter("constant", taught)
                fitter = LinearLeafFitter(constants.data, constants.y, self._problem, self._configs[kind], self._rng)
            self._leaf_fitters[kind, taught] = fitter
        return self._leaf_fitters[kind, taught]

    def _bin(self, soft_labels: SoftLabels | None) -> LeafFitter:
        """Bin the sample, and with it the rows that a teacher has labelled."""
        training = self._sample.training
        validation = self._sample.validation
        x_parts = [training.x]
        y_parts = [target_matrix(training, self._problem.n_outputs)]
        if soft_labels is not None:
            x_parts = [training.x, soft_labels.made_up_x]
            y_parts = [(y_parts[0] + soft_labels.real_y) / 2, soft_labels.made_up_y]
        x = np.concatenate([*x_parts, validation.x])
        y = np.concatenate([*y_parts, target_matrix(validation, self._problem.n_outputs)])
        data = BinnedData(x, n_real=len(training.x), n_training=len(x) - len(validation.x), problem=self._problem)
        return LeafFitter(data, y, self._problem, self._configs["constant"])

    def _regrow(self, tree: Subtree, n_leaves: int, objective: Objective, deadline: Deadline) -> Subtree:
        """Remove the weakest leaves, and let more than their number compete for their places."""
        if objective.leaves.terms and self._has_many_classes:
            return tree
        n_regrown = math.ceil(_REGROWN_SHARE * n_leaves)
        tree = prune(tree, max(count_leaves(tree) - n_regrown, 1), objective)
        growth_deadline = deadline.share(_REGROWTH_TIME)
        tree = Growth(tree, objective, self._rng).tree(n_leaves + n_regrown, growth_deadline, growth_deadline)
        tree = alternate(tree, objective, self._rng, deadline.share(_REGROWTH_TIME))
        return prune(tree, n_leaves, objective)

    def _relax(self, tree: Subtree, objective: Objective, deadline: Deadline) -> Subtree:
        # Made-up rows add no steps.
        epochs = math.ceil(objective.config.epochs * len(self._sample.training.x) / len(objective.data.training))
        relaxed = relax(tree, objective, replace(objective.config, epochs=epochs), deadline)
        if relaxed is not tree and objective.leaves.data.directions.any():  # gradient descent heeds no signs
            return refit_leaves(objective.route_root(relaxed), objective)
        return relaxed
