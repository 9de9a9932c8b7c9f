import json
from itertools import combinations

import numpy as np

from treetune.models.explanation import Card, Explanation, Picture, Vertex
from treetune.reports.explanation_page import as_html
from treetune.reports.explanation_text import as_json, as_text
from treetune.reports.tree_layout import TreeLayout

PICTURE = Picture("<i>photo", np.zeros((8, 8, 1), np.uint8), (1, 1, 4, 4))
LEAF = Vertex(Card("<script>alert(1)</script>", ("a & b",)))


def fork(present, absent):
    return Vertex(Card("Prototype", pictures=(PICTURE,)), (("present", present), ("absent", absent)))


TREE = Explanation("<b>title", ("<u>note",), root=fork(fork(LEAF, fork(LEAF, LEAF)), fork(fork(LEAF, LEAF), LEAF)))


def test_users_text_stays_text_and_the_page_needs_nothing_else():
    for page in (as_html(TREE), as_html(Explanation("", (), steps=(LEAF.card, TREE.root.card)))):
        assert "&lt;script&gt;" in page
        assert not any(markup in page for markup in ("<script", "<b>", "<i>", "<u>", 'src="http', 'href="http'))
        assert "data:image/jpeg;base64," in page


def test_no_two_cards_overlap():
    for a, b in combinations(TreeLayout(TREE.root).vertices, 2):
        apart = a.left + a.width <= b.left or b.left + b.width <= a.left
        assert apart or abs(a.middle - b.middle) >= (a.height + b.height) / 2


def test_text_and_json_give_the_whole_tree():
    assert as_text(TREE).count("absent: ") == 5
    document = json.loads(json.dumps(as_json(TREE)))
    assert document["tree"]["boxes"] == {"<i>photo": [1, 1, 4, 4]}
    assert [edge["label"] for edge in document["tree"]["edges"]] == ["present", "absent"]
