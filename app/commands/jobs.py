"""Looking after jobs, on this machine or the cluster."""

import codecs
import json
import sys
import time
from typing import Annotated

from typer import Argument, Option

from treetune.commands.common import STARTED, Json, complain
from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.options import taking
from treetune.commands.search import show_to_the_end
from treetune.search.errors import ClusterError
from treetune.search.system.addresses import CLUSTER_IS_DOWN, is_jobs_api, is_own_cluster_down

JobName = Annotated[str, Argument(metavar="JOB")]

_POLL_SECONDS = 0.5


@taking(ray=address_options)
def jobs(as_json: Annotated[bool, Option("--json", help="Print a JSON list of the jobs' results.")] = False) -> None:
    """List the jobs of this machine and of the cluster."""
    from treetune.display import print_jobs
    from treetune.search.control.jobs import cluster_jobs, local_jobs

    by_place = {"local": local_jobs()}
    try:
        by_place["cluster"] = cluster_jobs()
    except ClusterError as error:
        complain(f"The cluster's jobs are not listed. {error}", "Warning")
    if is_own_cluster_down():
        complain(CLUSTER_IS_DOWN, "Note")
    rows = []
    for place, own in by_place.items():
        rows += [(job.store.read_record().started, place, job.store.status()) for job in own]
    rows.sort(key=lambda row: row[0])
    if as_json:
        print(json.dumps([summary.as_dict() for _, _, summary in rows]))
    else:
        print_jobs(rows)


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
    from treetune.search.control.jobs import find_job
    from treetune.search.storage.job_store import ACTIVE_STATES

    found = find_job(job)
    found.store.be_patient()
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    offset = 0
    while True:
        is_over = found.status().state not in ACTIVE_STATES  # first, so that no last line is missed
        new_bytes = found.store.read_log(offset)
        offset += len(new_bytes)
        print(printable(decoder.decode(new_bytes)), end="", flush=True)
        if is_over or not follow:
            return
        time.sleep(_POLL_SECONDS)


@taking(ray=address_options)
def cancel(job: JobName, as_json: Json = False) -> None:
    """Stop a job. Its picks are made from the trials that have finished."""
    from treetune.search.control import jobs

    found = jobs.find_job(job)
    show_to_the_end(lambda watch: jobs.cancel(found, watch), as_json, good_end="cancelled")


@taking(ray=address_options)
def resume(
    job: JobName,
    ray: str | None,
    more_time: Annotated[str | None, Option(metavar="TIME", help="Search on for so much longer, such as 10m.")] = None,
    more_trials: Annotated[int | None, Option(metavar="N", help="Search on for so many more trials.")] = None,
    as_json: Json = False,
) -> None:
    """Go on with a job that was interrupted or cancelled, or give a finished one more, and follow it to its end."""
    from treetune.search.control import jobs

    found = jobs.find_job(job)
    node_address = None if ray and is_jobs_api(ray) else ray
    if found.store.is_leased():
        print("Checking whether its coordinator is still there...", file=sys.stderr)
    show_to_the_end(lambda watch: jobs.resume(found, STARTED, watch, node_address, more_time, more_trials), as_json)


@taking(ray=address_options)
def delete(job: JobName) -> None:
    """Free a job's data and weights. Registered models, and the scores in MLflow, stay."""
    from treetune import api

    kept = api.delete(job)
    print(f"Deleted {job}." + (f" Still registered: {', '.join(kept)}." if kept else ""))
