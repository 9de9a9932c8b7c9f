"""Registering a pick as a model version and pointing an alias at it, and taking that back."""

import hashlib
import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.saved import SavedModel
from treetune.search.promotion.gate import check_no_worse, check_schema, validation_tags
from treetune.search.promotion.job_pick import JobPick
from treetune.search.promotion.replay import replay
from treetune.search.system.workspace import check_name
from treetune.search.tracking.client import open_client
from treetune.search.tracking.downloads import download_model
from treetune.search.tracking.runs import JobRun

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.inputs.tables import TableSource

DEFAULT_ALIAS = "champion"
_DIGEST = "treetune.model_digest"
_REMEMBERED_VERSIONS = 100


@dataclass(frozen=True)
class Promotion:
    name: str
    version: int
    alias: str
    previous: int | None = None
    """The version that had the alias."""
    comparison: str | None = None

    @property
    def model_uri(self) -> str:
        return f"models:/{self.name}@{self.alias}"


def promote(
    chosen: JobPick, name: str, alias: str = DEFAULT_ALIAS, data: "TableSource | None" = None, force: bool = False
) -> Promotion:
    """The registry is that of the job's own tracking store. `force` lifts the comparison, but never the replay."""
    _check_names(name, alias)
    record, summary, saved = chosen.job.store.read_record(), chosen.job.store.read_summary(), chosen.read()
    run, digest = JobRun(record, summary.run_id), _digest(saved)
    client = run.client
    holder = _holder(client, name, alias)
    if holder is not None and holder.tags.get(_DIGEST) == digest:
        return Promotion(name, int(holder.version), alias, int(holder.version))
    tags = {
        "treetune.job": summary.job,
        "treetune.pick": chosen.pick,
        "treetune.trial": ",".join(map(str, chosen.trials())),
        _DIGEST: digest,
        **validation_tags(record, summary.metric, chosen.scores()),
    }
    comparison = None
    if holder is not None and not force:
        title = f"version {holder.version} of {name}"
        champion = _read_holder(client, name, holder.version, title)
        check_schema(saved, champion, title)
        comparison = check_no_worse(saved, tags, champion, holder.tags, title, data)

    same = client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST}` = '{digest}'")
    if same:
        version = same[0].version
        replay(client, client.get_model_version_download_uri(name, version), saved, chosen.job.read_samples())
    else:
        logged = client.get_logged_model(_logged_uri(run, chosen, saved).removeprefix("models:/"))
        replay(client, logged.artifact_location, saved, chosen.job.read_samples())
        if _registered(client, name) is None:
            client.create_registered_model(name)
        # Given the models:/ URI as its source, the registry would look it up in MLflow's global store.
        source = logged.artifact_location
        version = client.create_model_version(name, source, run.run_id, tags, model_id=logged.model_id).version
    now = _holder(client, name, alias)
    if (now and now.version) != (holder and holder.version) and not force:
        raise InputError(f"Someone else has moved {name}@{alias} meanwhile. Promote again, to compare with theirs.")
    if now is not None:
        _write_history(client, name, alias, [*_history(client, name, alias), int(now.version)])
    client.set_registered_model_alias(name, alias, version)
    return Promotion(name, int(version), alias, now and int(now.version), comparison)


def rollback(name: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """Give the alias back to the version that had it before. Each call goes one further back."""
    _check_names(name, alias)
    client = open_client()
    if _registered(client, name) is None:
        raise unknown_name("registered model", name, [model.name for model in client.search_registered_models()])
    holder = _holder(client, name, alias)
    current = holder and int(holder.version)
    existing = {int(version.version) for version in client.search_model_versions(f"name = '{name}'")}
    earlier = [version for version in _history(client, name, alias) if version in existing]
    while earlier and earlier[-1] == current:
        earlier.pop()
    if not earlier:
        raise InputError(f"No earlier version of {name} has been its {alias}, so there is nothing to go back to.")
    client.set_registered_model_alias(name, alias, str(restored := earlier.pop()))
    _write_history(client, name, alias, earlier)
    return Promotion(name, restored, alias, current)


def _check_names(name: str, alias: str) -> None:
    check_name(name, "model")
    if not re.fullmatch(r"[\w-]{1,100}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(f"{alias!r} cannot be an alias. Use letters, digits, '_' and '-', but not 'latest' or 'v1'.")


def _digest(saved: SavedModel) -> str:
    digest = hashlib.sha256(json.dumps([repr(saved.schema), saved.shares]).encode())
    for member in saved.members:
        digest.update(json.dumps([member.config, member.structure]).encode() + member.weights)
    return digest.hexdigest()


def _registered(client: "MlflowClient", name: str) -> Any:
    found = client.search_registered_models(f"name = '{name}'")
    return client.get_registered_model(name) if found else None


def _holder(client: "MlflowClient", name: str, alias: str) -> Any:
    model = _registered(client, name)
    return client.get_model_version_by_alias(name, alias) if model and alias in model.aliases else None


def _read_holder(client: "MlflowClient", name: str, version: str, title: str) -> SavedModel:
    try:
        return download_model(client, f"models:/{name}/{version}")
    except InputError as error:
        raise InputError(f"{title} cannot be read as a treetune model, to compare with. Use --force.") from error


def _history(client: "MlflowClient", name: str, alias: str) -> list[int]:
    return list(json.loads(client.get_registered_model(name).tags.get(f"treetune.before.{alias}", "[]")))


def _write_history(client: "MlflowClient", name: str, alias: str, versions: list[int]) -> None:
    client.set_registered_model_tag(name, f"treetune.before.{alias}", json.dumps(versions[-_REMEMBERED_VERSIONS:]))


def _logged_uri(run: JobRun, chosen: JobPick, saved: SavedModel) -> str:
    """A trial is logged only now, and so is a pick that was made while MLflow was down."""
    summary = chosen.job.store.read_summary()
    if (pick := summary.picks.get(chosen.pick)) and pick.model_uri.startswith("models:/"):
        return pick.model_uri
    if run.run_id is None:
        run.open()
        run.end(summary.state)
    with tempfile.TemporaryDirectory() as scratch:
        saved.write(Path(scratch))
        return run.log_model(f"trial-{chosen.pick}" if chosen.is_trial else chosen.pick, Path(scratch), pick)
