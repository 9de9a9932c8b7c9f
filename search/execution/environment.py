"""Tune's settings, which it takes from the environment alone."""

import os

_TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # An actor that does not stop is then killed. With less than 10, Tune would do nothing else while it waits for one.
    "TUNE_FORCE_TRIAL_CLEANUP_S": "11",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the study is the record
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # the searcher sets the limit
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def configure_tune() -> None:
    """Put Tune's settings in this process's environment. Call it before connecting to Ray.

    Adding a variable can move the environment in memory, which crashes a thread of Ray's that is reading it.
    """
    os.environ.update(_TUNE_ENVIRONMENT)
