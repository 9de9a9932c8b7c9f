"""The command line: which commands there are, and how errors end them."""

import errno
import io
import os
import signal
import sys

import typer

from treetune.commands import cluster, evaluate, explain, jobs, predict, registry, search, shipping
from treetune.commands.common import complain
from treetune.commands.flags.addresses import address_options
from treetune.commands.flags.options import Command, taking
from treetune.inputs.errors import InputError
from treetune.search.errors import ClusterError, ExportError, ReplayError
from treetune.search.system.processes import require_posix

app = typer.Typer(
    help="Architecture search for neural trees.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO, errno.EPIPE)
_ON_JOBS: list[Command] = [
    search.search,
    search.demo,
    search.submit,
    search.refit,
    jobs.jobs,
    jobs.status,
    jobs.logs,
    jobs.cancel,
    jobs.resume,
    jobs.delete,
]
_ON_MODELS: list[Command] = [
    explain.explain,
    evaluate.evaluate,
    registry.promote,
    registry.rollback,
    shipping.export,
    shipping.serve,
    registry.ui,
]
for command in [*_ON_JOBS, predict.predict]:
    app.command()(command)
for command in _ON_MODELS:  # a model may be in a cluster's MLflow
    app.command()(taking(ray=address_options)(command))
app.command()(cluster.doctor)
app.add_typer(cluster.app, name="cluster")


def _follows_an_interrupt(error: BaseException | None) -> bool:
    """Say whether a library raised `error` while it was cleaning up after Ctrl-C."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _run_and_flush() -> None:
    """Run the command, and write what it has left in the buffer while a failure can still be told."""
    try:
        app()
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _prepare_process() -> None:
    require_posix()
    # Being told to end, or losing the terminal, cleans up as Ctrl-C does. A signal that is ignored stays so.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # MLflow's seven take minutes
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's text may be more than the locale can spell


def main() -> None:
    """Run the `treetune` command. It exits with status 2 for bad input, and 1 for any other failure."""
    try:
        _prepare_process()
        _run_and_flush()
    except InputError as error:
        complain(error)
        sys.exit(2)
    except (ClusterError, ExportError, ReplayError) as error:
        complain(error)
        sys.exit(1)
    except Exception as error:
        if _follows_an_interrupt(error):
            sys.exit(128 + signal.SIGINT)
        if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
            if error.errno != errno.EPIPE:
                complain(f"{error.filename or 'The output'} cannot be written: {error.strerror}.")
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
            sys.exit(1)
        if not type(error).__module__.startswith(("mlflow", "sqlalchemy", "requests")):
            raise
        complain(f"MLflow could not do that: {error}")
        sys.exit(1)
