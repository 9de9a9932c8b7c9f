import dataclasses
from dataclasses import replace

from support import prepared, run_trial, saved_model

from treetune.inputs.columns import Column
from treetune.search.promotion.digest import model_digest


def test_a_new_field_of_a_column_changes_the_digest_only_where_it_is_used():
    data = prepared(n_rows=60)
    saved = saved_model(data, run_trial(data, "dndt", {"epochs": 1, "trees": 2}))
    later_column = dataclasses.make_dataclass("Column", [("later", tuple, ())], bases=(Column,), frozen=True)

    def with_later(later):
        columns = tuple(later_column(**vars(column), later=later) for column in saved.schema.columns)
        return replace(saved, schema=replace(saved.schema, columns=columns))

    assert model_digest(with_later(())) == model_digest(saved)
    assert model_digest(with_later(("chief",))) != model_digest(saved)
