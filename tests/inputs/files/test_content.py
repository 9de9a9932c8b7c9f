import gzip

import pytest

from treetune.inputs.files.content import decode_text
from treetune.inputs.files.packing import read_bytes


def table(*words):
    return "id,place\n" + "".join(f"{row},{words[row % len(words)]}\n" for row in range(60))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_read_without_a_note(encoding):
    text = table("€5", "Acme™")
    notes = []
    assert decode_text(text.encode(encoding), None, "table", notes) == text
    assert not notes


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file_is_seen(encoding):
    text = table("north") * 2000 + "60,café\n"
    assert decode_text(text.encode(encoding), None, "table", []) == text


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["München", "20°C", "España"]),
        ("cp1252", ["£12", "20°C", "España"]),
        ("cp1251", ["Москва", "Новосибирск", "Казань"]),
        ("cp932", ["東京都", "さいたま市", "北海道"]),
        ("gb18030", ["北京市", "上海市", "广州"]),
    ],
)
def test_a_guessed_code_page_is_named(encoding, words):
    notes = []
    assert decode_text(table(*words).encode(encoding), None, "table", notes) == table(*words)
    assert f"is read as {encoding}" in notes[0]


def test_unicode_that_is_full_of_control_characters_is_still_text():
    text = table("\x1b[31mé\x1b[0m")
    assert decode_text(text.encode(), None, "table", []) == text


def test_a_given_encoding_overrules_the_guess():
    text = table("Łódź", "Gdańsk")
    notes = []
    assert decode_text(text.encode("cp1250"), "cp1250", "table", notes) == text
    assert not notes


def test_a_gzipped_file_of_several_blocks_and_members_is_read_whole(tmp_path):
    part = table("north").encode() * 20_000
    (tmp_path / "table.gz").write_bytes(gzip.compress(part, compresslevel=1) * 2)
    assert read_bytes(tmp_path / "table.gz") == part * 2
