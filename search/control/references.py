"""From what a user calls a model (a job, a pick, an MLflow URI or a folder) to the saved model."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from treetune.inputs.errors import InputError
from treetune.models.saved import MANIFEST, SavedModel
from treetune.search.control.jobs import find_job
from treetune.search.errors import ClusterError
from treetune.search.evaluation.named_model import NamedModel
from treetune.search.promotion.job_pick import DEFAULT_PICK, JobPick
from treetune.search.storage.job import Job
from treetune.search.tracking.client import open_client
from treetune.search.tracking.downloads import download_model
from treetune.search.tracking.logged_models import saved_model_folder

if TYPE_CHECKING:
    from treetune.models.predictor import Predictor

ModelReference: TypeAlias = "str | Path | Predictor | Any"
"""The last may be a fitted estimator."""
_URI_SCHEMES = ("models:/", "runs:/")


def find_pick(reference: str) -> JobPick:
    """Return the model that JOB, JOB:PICK or JOB:TRIAL names, or raise an `InputError` with the choices."""
    name, _, pick = reference.partition(":")
    chosen = JobPick(find_job(name), pick or DEFAULT_PICK)
    chosen.require_exists()
    return chosen


def read_model(reference: str | Path) -> SavedModel:
    """Read the model that `reference` names. A folder that holds a model comes before a job of the same name."""
    if names_a_job(reference):
        return find_pick(str(reference)).read()
    if str(reference).startswith(_URI_SCHEMES):
        return download_model(open_client(), str(reference))
    return SavedModel.read(saved_model_folder(Path(reference).expanduser()))


def names_a_job(reference: ModelReference) -> bool:
    """Tell JOB and JOB:PICK from a URI, a folder and a model in memory."""
    if not isinstance(reference, str) or "/" in reference:
        return False
    return not (saved_model_folder(Path(reference).expanduser()) / MANIFEST).exists()


def find_model(reference: ModelReference, name_in_memory: str = "the model") -> NamedModel:
    """Return the model that `reference` names or holds, with its job if that can still be found."""
    if names_a_job(reference):
        chosen = find_pick(str(reference))
        return NamedModel(str(reference), chosen.read(), chosen.job)
    if isinstance(reference, str | Path):
        name = str(reference)
        saved = read_model(reference)
    else:
        name = name_in_memory
        held = getattr(getattr(reference, "predictor_", reference), "saved", None)
        if not isinstance(held, SavedModel):
            raise InputError(f"A model is a name, a path, a Predictor or a fitted estimator, unlike {reference!r:.80}.")
        saved = held
    provenance = saved.provenance or {}
    return NamedModel(name, saved, job_with_data(provenance.get("job", ""), provenance.get("data_digest", "")))


def job_with_data(name: str, data_digest: str) -> Job | None:
    """Return the job of that name, if it can be reached and is not another that has since been given the name."""
    try:
        job = find_job(name)
        job.store.require_whole()
        return job if job.store.read_record().data_digest == data_digest else None
    except (InputError, ClusterError):
        return None
