"""Looking after jobs, on this machine or the cluster."""

import codecs
import json
import sys
import time
from typing import Annotated

from typer import Argument, Option

from treetune.commands.addresses import address_options
from treetune.commands.common import STARTED, Json, complain
from treetune.commands.options import taking
from treetune.commands.search import show_to_the_end

JobName = Annotated[str, Argument(metavar="JOB")]

_POLL_SECONDS = 0.5


@taking(ray=address_options)
def jobs(as_json: Annotated[bool, Option("--json", help="Print a JSON list of the jobs' results.")] = False) -> None:
    """List the jobs of this machine and of the cluster."""
    from treetune.display import print_jobs
    from treetune.search.control.jobs import cluster_jobs, local_jobs
    from treetune.search.errors import ClusterError

    stores = {"local": local_jobs()}
    try:
        stores["cluster"] = cluster_jobs()
    except ClusterError as error:
        complain(f"The cluster's jobs are not listed. {error}", "Warning")
    found = [
        (job.store.read_record().started, place, job.store.status()) for place, own in stores.items() for job in own
    ]
    found.sort(key=lambda row: row[0])
    if as_json:
        print(json.dumps([summary.as_dict() for *_, summary in found]))
    else:
        print_jobs(found)


@taking(ray=address_options)
def status(job: JobName, as_json: Json = False) -> None:
    """Show a job's progress, or its result."""
    from treetune import api
    from treetune.display import print_status

    summary = api.status(job)
    if as_json:
        print(json.dumps(summary.as_dict()))
    else:
        print_status(summary)


@taking(ray=address_options)
def logs(job: JobName, follow: Annotated[bool, Option("--follow", "-f", help="Until the job ends.")] = False) -> None:
    """Print a job's log."""
    from treetune.display import printable
    from treetune.search.control import jobs
    from treetune.search.storage.job_store import ACTIVE_STATES

    found = jobs.find_job(job)
    store, offset, decoder = found.store, 0, codecs.getincrementaldecoder("utf-8")("replace")
    store.be_patient()
    while True:
        is_over = found.status().state not in ACTIVE_STATES  # first, so that no last line is missed
        offset += len(news := store.read_log(offset))
        print(printable(decoder.decode(news)), end="", flush=True)
        if is_over or not follow:
            return
        time.sleep(_POLL_SECONDS)


@taking(ray=address_options)
def cancel(job: JobName, as_json: Json = False) -> None:
    """Stop a job. Its picks are made from the trials that have finished."""
    from treetune.search.control import jobs

    store = jobs.find_job(job)
    show_to_the_end(lambda watch: jobs.cancel(store, watch), as_json, good_end="cancelled")


@taking(ray=address_options)
def resume(job: JobName, ray: str | None, as_json: Json = False) -> None:
    """Go on with a job that was interrupted or cancelled, and follow it to its end."""
    from treetune.search.control import jobs
    from treetune.search.system.addresses import is_jobs_api

    store, node_address = jobs.find_job(job), None if ray and is_jobs_api(ray) else ray
    if store.store.is_leased():
        print("Checking whether its coordinator is still there...", file=sys.stderr)
    show_to_the_end(lambda watch: jobs.resume(store, STARTED, watch, node_address), as_json)


@taking(ray=address_options)
def delete(job: JobName) -> None:
    """Free a job's data and weights. Registered models, and the scores in MLflow, stay."""
    from treetune import api

    kept = api.delete(job)
    print(f"Deleted {job}." + (f" Still registered: {', '.join(kept)}." if kept else ""))
