import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from support import customers, reviews

from treetune.inputs.dataset import Examples
from treetune.inputs.errors import InputError
from treetune.inputs.files import limits
from treetune.inputs.parsing.words import READ_CHARACTERS, words_of
from treetune.inputs.preparing.table_data import prepare_table
from treetune.inputs.schema import schema_from_json, schema_to_json


def read(cells, kind=None, **options):
    """Return a table that has these cells, over and over, in its first column, and how that column is read."""
    frame = pd.DataFrame({"note": pd.Series(cells * 60).head(max(60, len(cells)))})
    frame = frame.assign(x=frame.index % 7, y=frame.index % 2)
    data = prepare_table(frame, ["y"], kinds={"note": kind} if kind else {}, **options)
    return data, data.schema.columns[0]


def known_words(schema, frame):
    codes = schema.encode(frame)[0, schema.texts[0].slots]
    return [schema.columns[0].words[int(code)] for code in codes if not np.isnan(code)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Police-Officer III, police", ["police", "officer", "iii", "police officer", "officer iii", "iii police"]),
        ("STRASSE_Straße", ["strasse", "strasse strasse"]),
        ("Очень плохо", ["очень", "плохо", "очень плохо"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा", "हिन्दी भाषा"]),
        ("很好。ok", ["很", "好", "ok", "很 好", "好 ok"]),
        ("ดี", ["ด", "ี", "ด ี"]),
        ("\u2764\ufe0fgreat", ["great"]),
        ("?!", []),
    ],
)
def test_a_cell_is_its_words_and_their_pairs_in_any_script(text, words):
    assert words_of(text) == words


def test_free_text_and_titles_get_words_and_numbered_values_do_not():
    data = prepare_table(reviews().assign(city=[f"city {n % 50}" for n in range(400)]), ["churn"])
    columns = {column.name: (column.kind, bool(column.words)) for column in data.schema.columns}
    assert (columns["review"], columns["title"]) == (("text", True), ("category", True))
    assert columns["city"] == columns["plan"] == ("category", False)
    assert "clerk" not in data.schema.columns[2].words  # every row has it
    assert [feature.name for feature in data.dataset.problem.features][:2] == ["review (length)", "age"]
    [note] = data.warnings
    assert "'review' is read as text" in note
    assert schema_from_json(json.loads(json.dumps(schema_to_json(data.schema)))) == data.schema


def test_sentences_without_spaces_are_text_and_keys_with_dashes_are_ids():
    rng = np.random.default_rng(0)
    sentences = ["".join(rng.choice(list("这个产品很好不错差的是我"), 14)) for _ in range(60)]
    keys = ["-".join(f"{part:02x}" for part in rng.integers(256, size=8)) for _ in range(60)]
    assert (read(sentences)[1].kind, read(keys)[1].kind) == ("text", "ignored")


def test_new_data_keeps_the_known_words_and_a_gap_has_none():
    schema = prepare_table(reviews(), ["churn"], missing=["no answer"]).schema
    row = reviews(n_rows=1)
    assert known_words(schema, row.assign(review="It WAS superb, zebra")) == ["was", "superb", "was superb"]
    for gap in (None, "", " N/A ", "No answer"):
        assert np.isnan(schema.encode(row.assign(review=gap))[0, [0, *schema.texts[0].places]]).all()


def test_a_text_without_a_repeated_word_is_its_length_and_an_empty_one_is_left_out():
    data, column = read([f"{'x' * n}y" for n in range(60)], "text")
    assert (column.kind, data.dataset.problem.texts) == ("text", ())
    assert data.dataset.examples.x[:3, 0].tolist() == [1, 2, 3]
    assert "only by its length" in data.warnings[0]
    data, column = read(["", None, "N/A"], "text")
    assert (column.kind, data.warnings[0]) == ("ignored", "Column 'note' is left out: it is empty.")


def test_numbers_that_are_declared_text_read_alike_from_a_frame_and_a_file(tmp_path):
    data, column = read([3.0, 12.5, 12.0, np.nan], "text")
    assert set(column.words) == {"3", "12", "5", "12 5"}
    (tmp_path / "new.csv").write_text("note,x\n3,0\n12.5,1\n12,2\n,3\n")
    np.testing.assert_array_equal(
        data.schema.encode(data.schema.read(tmp_path / "new.csv")), data.dataset.examples.x[:4]
    )


def test_a_few_long_cells_do_not_widen_every_row():
    essay = " ".join(f"w{number}" for number in range(200_000))
    data, column = read([essay, f"{essay}.", *(f"w{n} w{n + 1} and w{n + 2} or so {n}" for n in range(300))], "text")
    assert column.word_slots == 32
    assert data.dataset.examples.x[0, 0] == len(essay)
    assert len(essay.partition("w5000 ")[0]) > READ_CHARACTERS
    assert "w5000" not in column.words


def test_words_that_would_not_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "_MEMORY_SHARE", 50_000 / limits.memory_limit())
    with pytest.raises(InputError, match=r"with its words would take.*--column NAME=ignored"):
        prepare_table(reviews(), ["churn"])


def test_a_text_cannot_be_monotone():
    with pytest.raises(InputError, match="'review', which is read as text"):
        prepare_table(reviews(), ["churn"], monotone={"review": "up"})


def test_a_length_takes_no_other_columns_name():
    data = prepare_table(reviews().rename(columns={"age": "review (length)"}), ["churn"])
    assert [column.name for column in data.schema.used][:2] == ["review (length 2)", "review (length)"]


def test_the_digest_of_data_counts_a_texts_words_but_not_a_categorys():
    dataset = prepare_table(reviews().drop(columns="review"), ["churn"]).dataset
    features_alone = Examples(dataset.examples.x[:, :3], dataset.examples.y)
    without_words = replace(dataset, problem=replace(dataset.problem, texts=()), examples=features_alone)
    assert dataset.digest() == without_words.digest()
    reworded = reviews().assign(review=reviews().review.str.replace("awful", "plain"))
    assert prepare_table(reviews(), ["churn"]).dataset.digest() != prepare_table(reworded, ["churn"]).dataset.digest()


def test_a_schema_of_the_first_release_that_left_a_text_out_still_does():
    schema = prepare_table(customers().assign(review=reviews().review), ["churn"], kinds={"review": "ignored"}).schema
    stored = json.loads(json.dumps(schema_to_json(schema)))
    for column in stored["columns"]:
        del column["words"], column["word_slots"], column["length_name"]
    assert schema_from_json(stored).encode(customers(n_rows=5)).shape == (5, 4)
