"""A table whose trends turn round in places, and a check of a model's answers along its columns."""

import numpy as np
import pandas as pd

DIRECTIONS = {"debt": "up", "age": "down"}
KINDS = {"binary": ["status"], "several": ["loss", "delay"]}
_VALUES = np.sort([*np.arange(-8.0, 100, 1.5), -1e35, -1e6, -50, 1e3, 1e9, 1e35])
_N_ROWS = 40


def wavy_table(kind, n_rows=500, seed=0):
    """Risk mostly rises with debt and falls with age. The positive class, "default", sorts first."""
    rng = np.random.default_rng(seed)
    debt = rng.integers(0, 40, n_rows).astype(float)
    age = rng.uniform(18, 90, n_rows)
    plan = rng.choice(["basic", "plus", "student"], n_rows)
    along_debt = np.where(plan == "student", -0.5, 1) * (debt - 20) / 10 + 1.5 * np.sin(debt / 4)
    risk = along_debt - (age - 54) / 20 + np.sin(age / 6) + rng.normal(0, 0.3, n_rows)
    debt[rng.random(n_rows) < 0.05] = np.nan
    debt[rng.random(n_rows) < 0.05] = -9
    income = np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(10, 1, n_rows))
    targets = {"status": np.where(risk > 0, "default", "no default"), "loss": 900 * risk, "delay": np.tanh(risk)}
    columns = {"debt": debt, "income": income, "plan": plan, "age": age}
    return pd.DataFrame(columns | {name: targets[name] for name in KINDS[kind]})


def swept_rows(column):
    """Random rows with gaps, new categories and extremes, each repeated with `column` at rising values."""
    rng = np.random.default_rng(1)
    rows = wavy_table("binary", _N_ROWS, seed=1).drop(columns="status")
    for name, extreme in {"debt": 1e12, "income": -1e20, "plan": "new", "age": -1e5}.items():
        rows[name] = rows[name].mask(rng.random(_N_ROWS) < 0.15, extreme).mask(rng.random(_N_ROWS) < 0.15)
    return rows.loc[rows.index.repeat(len(_VALUES))].assign(**{column: np.tile(_VALUES, _N_ROWS)})


def assert_monotone(outputs, column, model):
    """Check the probabilities or values [rows, ..., outputs] that `model` gives for `swept_rows(column)`."""
    if len(model.classes):
        answers = outputs[..., model.classes.tolist().index("default")]
    else:
        answers = outputs / wavy_table("several")[KINDS["several"]].std().to_numpy()
    sign = 1 if DIRECTIONS[column] == "up" else -1
    answers = sign * answers.reshape(_N_ROWS, len(_VALUES), -1)
    assert np.isfinite(answers).all()
    fall = (np.maximum.accumulate(answers, axis=1) - answers) / np.maximum(np.abs(answers), 1)
    assert fall.max() < 3e-6, f"The answer moves the wrong way along {column}, by {fall.max():.2g}"
