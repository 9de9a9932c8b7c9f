"""Registering a pick as a model version and pointing an alias at it, and taking that back."""

import json
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.saved import SavedModel
from treetune.search.job.records import GUESSING
from treetune.search.promotion.digest import model_digest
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
    """The `version` of the registered model `name` that `alias` now points at."""

    name: str
    version: int
    alias: str
    previous: int | None = None
    """The version that had the alias."""
    comparison: str | None = None
    warning: str | None = None
    """Why the model should perhaps not be served."""

    @property
    def model_uri(self) -> str:
        """What `treetune.load` and MLflow take."""
        return f"models:/{self.name}@{self.alias}"


def promote(
    chosen: JobPick, name: str, alias: str = DEFAULT_ALIAS, data: "TableSource | None" = None, force: bool = False
) -> Promotion:
    """Register a job's model in the registry of the job's own tracking store, and point an alias at it.

    Args:
        chosen: The model.
        name: The registered model's name.
        alias: The alias to move.
        data: Labelled rows on which to compare it with the version that has the alias.
        force: Lifts that comparison, but never the replay.
    """
    _check_names(name, alias)
    record = chosen.job.store.read_record()
    summary = chosen.job.store.read_summary()
    saved = chosen.read()
    digest = model_digest(saved)
    run = JobRun(record, summary.run_id)
    client = run.client
    scores = chosen.scores()
    warning = (
        f"{summary.job}:{chosen.pick} {GUESSING}, on its validation rows." if summary.is_guessing(scores) else None
    )
    champion = _version_with_alias(client, name, alias)
    if champion is not None and champion.tags.get(_DIGEST) == digest:
        return Promotion(name, int(champion.version), alias, int(champion.version), warning=warning)

    tags = {
        "treetune.job": summary.job,
        "treetune.pick": chosen.pick,
        "treetune.trial": ",".join(map(str, chosen.trials())),
        _DIGEST: digest,
        **validation_tags(record, summary.metric, scores),
        **({"treetune.warning": warning} if warning else {}),
    }
    comparison = None
    if champion is not None and not force:
        title = f"version {champion.version} of {name}"
        champion_model = _read_version(client, name, champion.version, title)
        check_schema(saved, champion_model, title)
        comparison = check_no_worse(saved, tags, champion_model, champion.tags, title, data)
    version = _replayed_version(run, chosen, saved, name, tags)

    previous = _number(_version_with_alias(client, name, alias))
    if previous != _number(champion) and not force:
        raise InputError(f"Someone else has moved {name}@{alias} meanwhile. Promote again, to compare with theirs.")
    if previous is not None:
        _write_history(client, name, alias, [*_history(client, name, alias), previous])
    client.set_registered_model_alias(name, alias, version)
    return Promotion(name, int(version), alias, previous, comparison, warning)


def rollback(name: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """Give the alias back to the version that had it before. Each call goes one further back."""
    _check_names(name, alias)
    client = open_client()
    if _registered(client, name) is None:
        raise unknown_name("registered model", name, [model.name for model in client.search_registered_models()])
    current = _number(_version_with_alias(client, name, alias))
    existing = {int(version.version) for version in client.search_model_versions(f"name = '{name}'")}
    earlier = [version for version in _history(client, name, alias) if version in existing]
    while earlier and earlier[-1] == current:
        earlier.pop()
    if not earlier:
        raise InputError(f"No earlier version of {name} has been its {alias}, so there is nothing to go back to.")
    restored = earlier.pop()
    client.set_registered_model_alias(name, alias, str(restored))
    _write_history(client, name, alias, earlier)
    return Promotion(name, restored, alias, current)


def _replayed_version(run: JobRun, chosen: JobPick, saved: SavedModel, name: str, tags: dict[str, str]) -> str:
    """Return the version of `name` that holds this model, once it has passed the replay. It is made if need be."""
    client = run.client
    samples = chosen.job.read_samples()
    same = client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST}` = '{tags[_DIGEST]}'")
    if same:
        replay(client, client.get_model_version_download_uri(name, same[0].version), saved, samples)
        return str(same[0].version)
    logged = client.get_logged_model(_logged_uri(run, chosen, saved).removeprefix("models:/"))
    replay(client, logged.artifact_location, saved, samples)
    if _registered(client, name) is None:
        client.create_registered_model(name)
    # Given the models:/ URI as its source, the registry would look it up in MLflow's global store.
    created = client.create_model_version(name, logged.artifact_location, run.run_id, tags, model_id=logged.model_id)
    return str(created.version)


def _number(version: Any) -> int | None:
    return None if version is None else int(version.version)


def _check_names(name: str, alias: str) -> None:
    check_name(name, "model")
    if not re.fullmatch(r"[\w-]{1,100}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(f"{alias!r} cannot be an alias. Use letters, digits, '_' and '-', but not 'latest' or 'v1'.")


def _registered(client: "MlflowClient", name: str) -> Any:
    found = client.search_registered_models(f"name = '{name}'")
    return client.get_registered_model(name) if found else None


def _version_with_alias(client: "MlflowClient", name: str, alias: str) -> Any:
    model = _registered(client, name)
    return client.get_model_version_by_alias(name, alias) if model and alias in model.aliases else None


def _read_version(client: "MlflowClient", name: str, version: str, title: str) -> SavedModel:
    try:
        return download_model(client, f"models:/{name}/{version}")
    except InputError as error:
        raise InputError(f"{title} cannot be read as a treetune model, to compare with. Use --force.") from error


def _history(client: "MlflowClient", name: str, alias: str) -> list[int]:
    """Return the versions that had the alias before its present one, oldest first."""
    return list(json.loads(client.get_registered_model(name).tags.get(f"treetune.before.{alias}", "[]")))


def _write_history(client: "MlflowClient", name: str, alias: str, versions: list[int]) -> None:
    client.set_registered_model_tag(name, f"treetune.before.{alias}", json.dumps(versions[-_REMEMBERED_VERSIONS:]))


def _logged_uri(run: JobRun, chosen: JobPick, saved: SavedModel) -> str:
    """Return the model's URI in MLflow. A trial is logged only now, and so is a pick made while MLflow was down."""
    summary = chosen.job.store.read_summary()
    pick = summary.picks.get(chosen.pick)
    if pick and pick.model_uri.startswith("models:/"):
        return pick.model_uri
    if run.run_id is None:
        run.open()
        run.end(summary.state)
    with tempfile.TemporaryDirectory() as scratch:
        saved.write(Path(scratch))
        return run.log_model(f"trial-{chosen.pick}" if chosen.is_trial else chosen.pick, Path(scratch), pick)
