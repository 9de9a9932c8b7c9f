import numpy as np

from treetune.models.readable.learning.leaves.forward_selection import select_forward


def test_each_formula_gets_the_weighted_ridge_fit_of_the_terms_that_pay():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 6))
    target = np.stack([1 + 3 * x[:, 1] - 2 * x[:, 4], x[:, 2]]) + rng.normal(0, 0.1, (2, 300))
    row_weights = rng.uniform(0.5, 2, target.shape)
    biases, weights = select_forward(x, target, row_weights, price=2.0, ridge=5.0, max_terms=4)
    for formula, terms in enumerate([[1, 4], [2]]):
        assert np.flatnonzero(weights[:, formula]).tolist() == terms
        design = np.column_stack([np.ones(len(x)), x[:, terms]])
        weighted = design.T * row_weights[formula]
        penalty = np.diag([0.0] + [5.0] * len(terms))
        expected = np.linalg.solve(weighted @ design + penalty, weighted @ target[formula])
        np.testing.assert_allclose([biases[formula], *weights[terms, formula]], expected)
