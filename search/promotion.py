"""Registering a pick as a model version, and pointing an alias at it."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from treetune.inputs.errors import InputError
from treetune.search.mlflow_runs import JobRun
from treetune.search.references import JobPick
from treetune.search.workspace import check_name

DEFAULT_ALIAS = "champion"


@dataclass(frozen=True)
class Promotion:
    name: str
    version: int
    alias: str

    @property
    def model_uri(self) -> str:
        return f"models:/{self.name}@{self.alias}"


def promote(reference: str, name: str, alias: str = DEFAULT_ALIAS) -> Promotion:
    """The registry is that of the job's own tracking store. A pick is registered under a name only once."""
    check_name(name, "model")
    if not re.fullmatch(r"[\w-]{1,100}", alias, re.ASCII) or re.fullmatch(r"latest|v\d+", alias, re.IGNORECASE):
        raise InputError(f"{alias!r} cannot be an alias. Use letters, digits, '_' and '-', but not 'latest' or 'v1'.")
    chosen = JobPick.parse(reference)
    record, summary = chosen.job.read_record(), chosen.job.read_summary()
    run = JobRun(record, summary.run_id)
    if run.run_id is None:  # MLflow was down for the whole search
        run.open()
        summary.run_id = run.run_id
        run.close(summary.state, summary, [])
        chosen.job.write_summary(summary)
    client = run.client
    if not client.search_registered_models(f"name = '{name}'"):
        client.create_registered_model(name)
    same = client.search_model_versions(
        f"name = '{name}' and run_id = '{run.run_id}' and tags.`treetune.pick` = '{chosen.pick}'"
    )
    if same:
        version = same[0].version
    else:
        tags = {
            "treetune.job": summary.job,
            "treetune.pick": chosen.pick,
            "treetune.data_digest": record.data_digest,
        }
        pick = summary.picks.get(chosen.pick)
        uri = pick.model_uri if pick and pick.model_uri.startswith("models:/") else _log_now(run, chosen)
        logged = client.get_logged_model(uri.removeprefix("models:/"))
        # Given the models:/ URI as its source, the registry would look it up in MLflow's global store.
        source = logged.artifact_location
        version = client.create_model_version(name, source, run.run_id, tags, model_id=logged.model_id).version
    client.set_registered_model_alias(name, alias, version)
    return Promotion(name, int(version), alias)


def _log_now(run: JobRun, chosen: JobPick) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        chosen.read().write(Path(scratch))
        return run.log_model(f"trial-{chosen.pick}" if chosen.pick.isdecimal() else chosen.pick, Path(scratch))
