import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from treetune.inputs.dataset import Examples
from treetune.inputs.problem import Feature, Problem
from treetune.models.readable.config import ReadableConfig
from treetune.models.readable.forms import Form
from treetune.models.readable.learning.fitting import TreeFitter
from treetune.models.readable.learning.hard_tree import Leaf
from treetune.models.readable.learning.sample import Sample, TargetScale
from treetune.models.training.deadline import Deadline


@pytest.mark.parametrize("leaf_rows", [5, 20])
@pytest.mark.parametrize(("task", "n_outputs"), [("classification", 2), ("classification", 7), ("regression", 2)])
def test_carts_form_parts_the_rows_as_scikit_learn_does(task, n_outputs, leaf_rows):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(1500, 2)), rng.integers(9, size=1500), rng.integers(5, size=1500)])
    x = x.astype(np.float32)
    y = (x[:, :3] / [1, 1, 3]) @ rng.normal(size=(3, n_outputs)) + rng.normal(size=(1500, n_outputs))
    y += 2 * rng.normal(size=(5, n_outputs))[x[:, 3].astype(int)]
    if task == "classification":
        y = (y - y.mean(0)).argmax(1)
    features = (Feature("a"), Feature("b"), Feature("count"), Feature("kind", n_categories=5))
    problem = Problem(task, tuple(map(str, range(n_outputs))), len(x), features)
    sample = Sample(Examples(x, y), Examples(x[:0], y[:0]), TargetScale(np.zeros(n_outputs), np.ones(n_outputs)))
    fitter = TreeFitter(problem, {"constant": ReadableConfig()}, sample, n_made_up=0)
    draft = fitter.grow(Form("plain", "constant", leaf_rows), 16, Deadline(), Deadline())
    ours = {tuple(routed.rows) for routed in draft.objective.route_all(draft.tree) if isinstance(routed.node, Leaf)}

    one_hot = pd.get_dummies(pd.DataFrame(x), columns=[3]).to_numpy(np.float32)
    kind = DecisionTreeClassifier if task == "classification" else DecisionTreeRegressor
    leaves = kind(max_leaf_nodes=16, min_samples_leaf=leaf_rows, random_state=0).fit(one_hot, y).apply(one_hot)
    assert len(ours) == 16
    assert ours == {tuple(np.flatnonzero(leaves == leaf)) for leaf in set(leaves)}
