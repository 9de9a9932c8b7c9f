import random
from dataclasses import replace

import pytest
from support import prepared
from torch import nn

from treetune.inputs.errors import InputError
from treetune.inputs.problem import Problem
from treetune.models.ant.parts import Parts
from treetune.models.ant.presets import PRESETS
from treetune.models.registry import FAMILIES
from treetune.models.training.neural_tree import count_parameters
from treetune.search.job.spec import make_spec
from treetune.search.planning.plan import make_plan

FAMILY = FAMILIES["ant"]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_builds_and_rebuilds_a_grown_tree(preset):
    problem = prepared("several" if preset == "sarcos" else "images").dataset.problem
    plan = make_plan(make_spec({"set": {"ant.preset": preset}}), problem).families["ant"]
    config = plan.config(plan.starters()[0])
    assert vars(config).items() >= PRESETS[preset].items()
    leaf = {"edge": [config.width]}
    structure = {**leaf, "router": config.width, "left": leaf, "right": {"edge": []}}
    assert Parts(config, problem).tree(structure).structure() == structure


@pytest.mark.parametrize("kind", ["images", "binary"])
def test_the_roots_size_is_known_without_building_it(kind):
    problem = prepared(kind).dataset.problem
    rng = random.Random(0)
    wider = {"solver": ["linear", "mlp", "gap"], "root_depth": [1, 2, 3], "kernel": [2, 3, 5], "width": [3, 8]}
    plan = make_plan(make_spec({"space": {"ant": wider}}), problem).families["ant"]
    for config in (plan.config(plan.any_feasible(rng)) for _ in range(40)):
        root = Parts(config, problem).tree({"edge": [config.width] * config.root_depth})
        assert FAMILY.least_parameters(config, problem) == count_parameters(root)


def test_mnist_a_has_the_papers_modules():
    parts = Parts(
        FAMILY.configure(PRESETS["mnist-a"]), Problem("classification", tuple("0123456789"), 1, (), (1, 28, 28))
    )
    # 28 -> 24 -> 12 -> 8 -> 4, where the kernel shrinks to 4 and nothing is left to pool.
    assert count_parameters(parts.tree({"edge": [40] * 3})) == 1040 + 40_040 + 25_640 + 410
    assert count_parameters(parts.router((40, 12, 12), 40)) == 40_040 + 861 + 22
    assert not parts.can_deepen((40, 2, 2))
    every_second = replace(parts, config=replace(parts.config, pool_every=2))
    pools = [
        any(isinstance(m, nn.MaxPool2d) for m in every_second.transformer((1, 28, 28), 4, n).modules())
        for n in range(3)
    ]
    assert pools == [True, False, True]


def test_an_image_preset_is_refused_for_a_table():
    with pytest.raises(InputError, match="needs images"):
        make_plan(make_spec({"set": {"ant.preset": "mnist-a"}}), prepared().dataset.problem)
