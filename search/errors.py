"""Failures that are not the input's fault. Each is shown as one message, without a traceback."""


class SearchFailedError(RuntimeError):
    """The input was fine, but the search made no model."""


class ClusterError(RuntimeError):
    """Ray, Redis or MLflow cannot be reached or started, or refuses."""


class ClusterLoginError(ClusterError):
    """A server of the cluster wants a password or a token. The message already says what to set."""


class LeaseLostError(ClusterError):
    """Another coordinator has taken the job over, or it was deleted."""


class ReplayError(RuntimeError):
    """A logged model does not answer as it did in the search."""


class ExportError(RuntimeError):
    """An exported graph or query does not answer as its model does."""
