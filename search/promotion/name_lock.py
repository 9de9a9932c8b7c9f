"""The lock on a registered model's name, in the one place that all who change it share."""

import hashlib
from contextlib import AbstractContextManager
from pathlib import Path

from treetune.search.storage.locks import RequireLock, file_lock, home_locks
from treetune.search.system.addresses import current_cluster
from treetune.search.system.redaction import without_credentials
from treetune.search.system.relocation import SQLITE


def locking_name(store: str, name: str) -> AbstractContextManager[RequireLock]:
    """Lock `name` in the MLflow store at that URI: beside a SQLite file, in a cluster's Redis, or else in this home."""
    what = f"the model {name!r}"
    if store.startswith(SQLITE):
        database = Path(store.removeprefix(SQLITE).partition("?")[0]).resolve()
        return file_lock(Path(f"{database}.locks", name), what)
    cluster = current_cluster()
    store = without_credentials(store).rstrip("/")
    if cluster.redis and store == without_credentials(cluster.mlflow).rstrip("/"):
        from treetune.search.storage.redis_store import RedisJobs

        return RedisJobs(cluster).locking(f"model:{name}", what)
    return file_lock(home_locks() / f"model-{hashlib.sha256(store.encode()).hexdigest()[:16]}-{name}", what)
