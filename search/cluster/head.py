"""How a command that the Jobs API runs on the head begins."""

import os
from dataclasses import replace

from treetune.search.system.addresses import current_cluster, use_cluster
from treetune.search.system.offline import offline_environment
from treetune.workers.process import restore_home


def settle_on_head(mlflow_uri: str, redis_url: str = "") -> None:
    """Keep this process offline, and take the submitter's addresses for the servers that the head knows none for."""
    os.environ.update(offline_environment())
    restore_home()
    known = current_cluster()
    use_cluster(replace(known, redis=known.redis or redis_url, mlflow=known.mlflow or mlflow_uri))
