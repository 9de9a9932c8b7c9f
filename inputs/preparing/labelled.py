"""Labelled data, read as a trained model's schema says."""

from pathlib import Path

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError
from treetune.inputs.preparing.image_data import read_test_images
from treetune.inputs.preparing.table_data import read_test_table
from treetune.inputs.schema import Schema, TableSchema
from treetune.inputs.tables import TableSource


def read_labelled(source: TableSource, schema: Schema) -> Examples:
    """Read a table or images with their targets, as the model of `schema` read its training data."""
    if isinstance(schema, TableSchema):
        return read_test_table(source, schema, [])
    if not isinstance(source, str | Path):
        raise InputError("Labelled images are a folder of CLASS/*.jpg or an .npz archive.")
    return read_test_images(source, schema)
