"""From what a user calls a model to its promotion."""

from treetune.inputs.tables import TableSource
from treetune.search.control.references import ModelReference, find_model, find_pick, job_with_data, names_a_job
from treetune.search.promotion import registry
from treetune.search.promotion.candidates import JobCandidate, SavedCandidate


def promote_model(
    reference: ModelReference, name: str, alias: str, data: TableSource | None, force: bool, dry_run: bool
) -> registry.Promotion:
    """Promote a job's model or a saved one. The arguments are those of `treetune.promote`."""
    is_of_a_job = names_a_job(reference)
    candidate = JobCandidate(find_pick(str(reference))) if is_of_a_job else SavedCandidate(find_model(reference))
    return registry.promote(candidate, name, alias, data, force, dry_run, job_with_data)
