import pytest

from treetune.search.cluster import health
from treetune.search.errors import ClusterError, ClusterLoginError
from treetune.search.system.addresses import Cluster


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ClusterLoginError("Give the token."), "Give the token."),
        (ClusterError("No Set is there."), "No Set is there. Check the address, and that the server runs."),
    ],
)
def test_a_remedy_is_added_by_the_kind_of_an_error_and_not_by_its_words(error, text, monkeypatch):
    def refuse(cluster):
        raise error

    monkeypatch.setattr(health, "RayApi", refuse)
    assert next(health.cluster_findings(Cluster())) == health.Finding("ray", "failed", text)
