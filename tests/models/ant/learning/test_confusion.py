import numpy as np
import pandas as pd
import torch
from support import run_trial

from treetune.inputs.preparing.table_data import prepare_table
from treetune.models.ant.learning.confusion import two_groups


def test_classes_that_are_confused_stay_together_and_so_does_a_rare_one():
    confusion = 50 * torch.eye(5) + 1
    confusion[0, 2] = confusion[3, 1] = 20
    confusion[4] = torch.tensor([0, 2, 0, 0, 1])
    assert two_groups(confusion).tolist() in ([1, 0, 1, 0, 0], [0, 1, 0, 1, 1])
    assert two_groups(torch.tensor([[9.0, 1, 0], [1, 9, 0], [0, 0, 0]])) is None


def test_a_split_by_classes_gives_each_group_a_leaf_and_a_transformer():
    x = np.random.default_rng(0).normal(size=(1500, 3))
    x[:, 0] += 2 * np.sign(x[:, 0])
    labels = np.where(
        x[:, 0] > 0, np.where(x[:, 1] * x[:, 2] > 0, "cat", "dog"), np.where(abs(x[:, 1]) > 0.7, "bus", "car")
    )
    data = prepare_table(pd.DataFrame(x, columns=list("abc")).assign(y=labels), ["y"], n_folds=1)
    params = {"split_by_classes": True, "transformer": "dense", "width": 8, "max_levels": 1, "min_gain": -1}
    result = run_trial(data, "ant", params | {"growth_epochs": 9, "epochs": 5, "batch_size": 32, "learning_rate": 0.01})
    leaves = result.artifacts["leaves.json"]
    held = sorted(sorted(label for label, share in leaf["classes"].items() if share > 0.05) for leaf in leaves)
    assert held == [["bus", "car"], ["cat", "dog"]]
    assert [leaf["transformers"] for leaf in leaves] == [2, 2]
