"""Registering a pick as a model version and pointing an alias at it, and taking that back."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from treetune.inputs.errors import InputError, unknown_name
from treetune.models.saved import SavedModel
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.evaluation.records import Difference
from treetune.search.job.records import GUESSING
from treetune.search.promotion.candidates import Candidate
from treetune.search.promotion.digest import model_digest
from treetune.search.promotion.gate import check_no_worse, check_schema
from treetune.search.promotion.name_lock import locking_name
from treetune.search.promotion.replay import replay
from treetune.search.storage.job import Job
from treetune.search.storage.locks import RequireLock
from treetune.search.system.workspace import check_name
from treetune.search.tracking.client import open_client, registry_of, separate_registry
from treetune.search.tracking.downloads import download_model

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from treetune.inputs.tables import TableSource

DEFAULT_ALIAS = "champion"
REGISTERED_ELSEWHERE = "treetune.registered_elsewhere"
"""Among a logged model's tags: its name in a registry that is not beside its run."""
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
    """Why the model should perhaps not be served, or the comparison not be trusted."""
    difference: Difference | None = None
    """Of its error from that of `previous`."""
    is_dry_run: bool = False
    """Whether all this is only what would have happened."""

    @property
    def model_uri(self) -> str:
        """What `treetune.load` and MLflow take."""
        return f"models:/{self.name}@{self.alias}"


def promote(
    candidate: Candidate,
    name: str,
    alias: str = DEFAULT_ALIAS,
    data: "TableSource | None" = None,
    force: bool = False,
    dry_run: bool = False,
    job_with_data: Callable[[str, str], Job | None] = lambda name, data_digest: None,
    require_job_lock: RequireLock = lambda: None,
) -> Promotion:
    """Register a model, and point an alias at it.

    Args:
        candidate: The model.
        name: The registered model's name.
        alias: The alias to move.
        data: Labelled rows on which to compare it with the version that has the alias.
        force: Lifts that comparison, but never the replay.
        dry_run: Stops after the comparison, with nothing written.
        job_with_data: Finds the job of the version that has the alias, to look for its training rows in `data`.
        require_job_lock: Is called before anything is written, if the caller has locked the model's job.
    """
    _check_names(name, alias)
    with locking_name(registry_of(candidate.client), name) as require_name_lock:
        planned, tags = _checked(candidate, name, alias, data, force, job_with_data)
        digest = tags[_DIGEST]
        if dry_run or planned.version:
            version = planned.version or _version_to_be(candidate.client, name, digest)
            return replace(planned, version=version, is_dry_run=dry_run)
        logged = _replayed(candidate, name, digest)
        require_job_lock()
        require_name_lock()
        return _register(candidate.client, planned, logged, tags, force)


def _checked(
    candidate: Candidate,
    name: str,
    alias: str,
    data: "TableSource | None",
    force: bool,
    job_with_data: Callable[[str, str], Job | None],
) -> tuple[Promotion, dict[str, str]]:
    """Compare a model with the champion. Return what is planned, with a version only if it is that, and its tags."""
    client = candidate.client
    digest = model_digest(candidate.model.saved)
    warnings = [f"{candidate.model.name} {GUESSING}, on its validation rows."] if candidate.is_guessing else []
    tags = {**candidate.tags, _DIGEST: digest, **({"treetune.warning": warnings[0]} if warnings else {})}
    champion = _version_with_alias(client, name, alias)
    planned = Promotion(name, 0, alias, _number(champion), warning=" ".join(warnings) or None)
    if champion is not None and champion.tags.get(_DIGEST) == digest:
        return replace(planned, version=int(champion.version)), tags
    if champion is not None and not force:
        title = f"version {champion.version} of {name}"
        job = (
            job_with_data(champion.tags.get("treetune.job", ""), champion.tags.get("treetune.data_digest", ""))
            if data is not None
            else None
        )
        holder = NamedModel(title, _read_version(client, name, champion.version, title), job)
        check_schema(candidate.model.saved, holder.saved, title)
        comparison = check_no_worse(candidate.model, tags, holder, champion.tags, candidate.metric, data)
        warning = " ".join([*warnings, *comparison.warnings]) or None
        planned = replace(planned, comparison=comparison.text, difference=comparison.difference, warning=warning)
    return planned, tags


def _register(client: "MlflowClient", planned: Promotion, logged: Any, tags: dict[str, str], force: bool) -> Promotion:
    """Make the version if need be, and move the alias. Killed between any two writes, it leaves a sound registry."""
    name = planned.name
    alias = planned.alias
    previous = _number(_version_with_alias(client, name, alias))
    if previous != planned.previous and not force:  # by MLflow's own means, or from a machine without our lock
        raise InputError(f"Someone else has moved {name}@{alias} meanwhile. Promote again, to compare with theirs.")
    version = _version_holding(client, name, tags[_DIGEST])
    if version is None:
        if _registered(client, name) is None:
            client.create_registered_model(name)
        if separate_registry():  # deleting the job must spare its files, even where that registry is not named
            client.set_logged_model_tags(logged.model_id, {REGISTERED_ELSEWHERE: name})
        # Given the models:/ URI as its source, the registry would look it up in MLflow's global store.
        version = client.create_model_version(
            name, logged.artifact_location, logged.source_run_id, tags, model_id=logged.model_id
        )
    if previous is not None:
        _write_history(client, name, alias, [*_history(client, name, alias, previous), previous])
    client.set_registered_model_alias(name, alias, str(version.version))
    return replace(planned, version=int(version.version), previous=previous)


def rollback(name: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """Give the alias back to the version that had it before. Each call goes one further back."""
    _check_names(name, alias)
    client = open_client()
    with locking_name(registry_of(client), name) as require_lock:
        if _registered(client, name) is None:
            raise unknown_name("registered model", name, [model.name for model in client.search_registered_models()])
        current = _number(_version_with_alias(client, name, alias))
        earlier = _history(client, name, alias, current)
        if not earlier:
            raise InputError(f"No earlier version of {name} has been its {alias}, so there is nothing to go back to.")
        restored = earlier.pop()
        require_lock()
        _write_history(client, name, alias, [*earlier, restored])  # without what a killed command may have left
        client.set_registered_model_alias(name, alias, str(restored))
        _write_history(client, name, alias, earlier)
    return Promotion(name, restored, alias, current)


def _version_holding(client: "MlflowClient", name: str, digest: str) -> Any:
    return next(iter(client.search_model_versions(f"name = '{name}' and tags.`{_DIGEST}` = '{digest}'")), None)


def _version_to_be(client: "MlflowClient", name: str, digest: str) -> int:
    numbers = [int(version.version) for version in client.search_model_versions(f"name = '{name}'")]
    return _number(_version_holding(client, name, digest)) or max(numbers, default=0) + 1


def _replayed(candidate: Candidate, name: str, digest: str) -> Any:
    """Replay the version of `name` that holds this model. If none does, replay and return its logged model."""
    client = candidate.client
    same = _version_holding(client, name, digest)
    if same:
        logged = None
        location = client.get_model_version_download_uri(name, same.version)
    else:
        logged = client.get_logged_model(candidate.logged_uri().removeprefix("models:/"))
        location = logged.artifact_location
    replay(client, location, candidate.model.saved, *candidate.examples())
    return logged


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


def _history(client: "MlflowClient", name: str, alias: str, current: int | None) -> list[int]:
    """Return the versions that had the alias before `current` and still exist, oldest first.

    A command that was killed between its two writes leaves `current` at the end, where it does not count.
    """
    existing = {int(version.version) for version in client.search_model_versions(f"name = '{name}'")}
    stored = json.loads(client.get_registered_model(name).tags.get(f"treetune.before.{alias}", "[]"))
    earlier = [version for version in stored if version in existing]
    while earlier and earlier[-1] == current:
        earlier.pop()
    return earlier


def _write_history(client: "MlflowClient", name: str, alias: str, versions: list[int]) -> None:
    client.set_registered_model_tag(name, f"treetune.before.{alias}", json.dumps(versions[-_REMEMBERED_VERSIONS:]))
