"""Labelled data, read as a trained model's schema says."""

from treetune.inputs.preparing.images.image_data import read_test_images
from treetune.inputs.preparing.labelled_rows import LabelledRows, read_labelled_rows
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.tables import TableSource


def read_labelled(source: TableSource, schema: Schema, notes: list[str]) -> LabelledRows:
    """Read a table or images with their targets, as the model of `schema` read its training data."""
    if isinstance(schema, TableSchema):
        return read_labelled_rows(source, schema, "data", notes)
    return read_test_images(source, schema, notes)
