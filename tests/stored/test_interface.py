"""No command, flag, job-file key, JSON key, public name or argument of a release has gone."""

import pytest
from holdings import RELEASES
from interface import public_interface


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_all_that_the_release_offered_is_still_there(release):
    released = set((release / "interface.txt").read_text().splitlines())
    assert released
    assert not sorted(released - public_interface(release))
