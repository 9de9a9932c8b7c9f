"""A table's or a folder's pieces are together what one machine reads."""

import pandas as pd
import pytest
from support import customers, write_image_folder

from treetune.inputs.dialect import Dialect
from treetune.inputs.errors import InputError
from treetune.inputs.images.pictures import image_files
from treetune.inputs.tables import read_table
from treetune.search.cluster.bulk.order import Output
from treetune.search.cluster.bulk.pieces import image_pieces, table_pieces
from treetune.search.cluster.bulk.places import Place


def cells_of(pieces):
    return pd.concat([part.cells for piece in pieces for part in piece.parts(Dialect())])


@pytest.mark.parametrize("group_rows", [700, 10_000])
def test_one_file_is_cut_within_and_across_its_row_groups(tmp_path, group_rows):
    customers(n_rows=4500).rename_axis("id").to_parquet(path := tmp_path / "rows.parquet", row_group_size=group_rows)
    pieces = table_pieces(Place.named(path.as_uri()), n_cores=8)
    assert list(map(len, pieces)) == [1000] * 4 + [500]
    pd.testing.assert_frame_equal(cells_of(pieces), read_table(path).cells)


def test_a_folder_keeps_its_order_and_its_partitions(tmp_path):
    customers(n_rows=3000).to_parquet(folder := tmp_path / "rows", partition_cols=["city"], index=False)
    (folder / "_SUCCESS").touch()
    pd.testing.assert_frame_equal(cells_of(table_pieces(Place.named(folder), 2)), read_table(folder).cells)


def test_images_keep_their_order_and_names(tmp_path):
    folder = write_image_folder(tmp_path / "photos", n_rows=50)
    for name in ("plain/._000.png", "notes.txt"):
        (folder / name).touch()
    parts = [part for piece in image_pieces(Place.named(folder), 2) for part in piece.parts(Dialect())]
    assert [name for part in parts for name in part.names] == list(map(str, image_files(folder)))


def test_what_cannot_be_cut_is_named(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n")
    (tmp_path / "broken.parquet").write_text("a\n1\n")
    for name, said in [("", "neither a Parquet"), ("none", "finds no"), ("broken.parquet", "parquet cannot be read")]:
        with pytest.raises(InputError, match=said):
            table_pieces(Place.named(tmp_path / name), 2)


def test_an_output_takes_only_an_empty_folder_and_discards_only_its_own(tmp_path):
    first, second = (Output(Place.named(tmp_path / "out")) for _ in range(2))
    first.claim()
    with pytest.raises(InputError, match="new or empty folder"):
        second.claim()
    with pytest.raises(InputError, match="does not see the folder"):
        second.require_shared()
    second.discard()
    first.finish()
    first.discard()
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["_SUCCESS"]
