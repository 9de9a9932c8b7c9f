import numpy as np

from treetune.models.answers.likeness import Likeness, summaries


def vectors(looks, n, rng):
    maps = looks[rng.integers(len(looks), size=n)][:, None, None] + 0.5 * rng.normal(size=(n, 2, 2, looks.shape[1]))
    return summaries(maps.astype(np.float16), has_class_token=False)


def test_new_images_of_the_known_looks_pass_and_others_do_not():
    rng = np.random.default_rng(0)
    known, unknown = rng.normal(size=(2, 8, 64))
    likeness = Likeness.of(vectors(known, 300, rng))
    assert likeness.matches_nothing(vectors(known, 1000, rng)).mean() < 0.01
    assert likeness.matches_nothing(vectors(unknown, 100, rng)).all()


def test_ten_copies_of_one_image_match_themselves():
    same = summaries(np.ones((10, 3, 2, 4), dtype=np.float16), has_class_token=True)
    assert not Likeness.of(same).matches_nothing(same).any()
