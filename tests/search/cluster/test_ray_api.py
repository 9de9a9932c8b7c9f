import pytest

from treetune.inputs.errors import InputError
from treetune.search.cluster.ray_api import RayNode, check_nodes_agree

FIRST_RELEASE = RayNode("10.0.0.1", {}, {"treetune-version": "0.1.0"})
TODAY = RayNode("10.0.0.2", {}, {"treetune-version": "0.1.0", "treetune-protocol": "2"})
STARTED_BY_RAY_ITSELF = RayNode("10.0.0.3", {}, {})


def test_only_nodes_that_are_known_to_differ_are_refused():
    check_nodes_agree([FIRST_RELEASE, FIRST_RELEASE])
    check_nodes_agree([TODAY, TODAY, STARTED_BY_RAY_ITSELF])
    with pytest.raises(InputError, match=r"10\.0\.0\.1 and 10\.0\.0\.2 run different builds"):
        check_nodes_agree([FIRST_RELEASE, TODAY])
