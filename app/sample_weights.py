"""scikit-learn's `sample_weight` as the rows of a search."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from treetune.inputs.errors import InputError

_MOST_COPIES_A_ROW = 4


def weighted_rows(labelled: pd.DataFrame, sample_weight: ArrayLike | None) -> tuple[pd.DataFrame, str | None]:
    """Return the rows to search on, and the name of their column of weights if they have gained one.

    scikit-learn promises that a whole weight is the same as so many copies of its row. So small ones become copies, and
    the rows are put in an order that does not depend on the one that they came in.
    """
    weights = np.ones(len(labelled)) if sample_weight is None else _checked(sample_weight, len(labelled))
    plain_types = dict.fromkeys(labelled.columns[labelled.dtypes == np.dtype(object)], "str")
    plain_types |= {name: "float64" for name, dtype in labelled.dtypes.items() if dtype.kind in "iuf"}
    order = np.argsort(pd.util.hash_pandas_object(labelled.astype(plain_types), index=False).to_numpy(), kind="stable")
    if (weights % 1 == 0).all() and weights.mean() <= _MOST_COPIES_A_ROW:
        return labelled.iloc[np.repeat(order, weights[order].astype(int))].reset_index(drop=True), None
    name = "sample_weight"
    while name in labelled:
        name += "_"
    return labelled.assign(**{name: weights}).iloc[order[weights[order] > 0]].reset_index(drop=True), name


def _checked(sample_weight: ArrayLike, n_rows: int) -> np.ndarray:
    weights = np.asarray(check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"))
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight must have one number for each of the {n_rows} rows, unlike {weights.shape}.")
    if (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must have no negative number, and at least one that is not zero.")
    return weights
