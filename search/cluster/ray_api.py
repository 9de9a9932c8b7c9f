"""Ray's REST interface for jobs and nodes. Ray's own client would let RAY_ADDRESS overrule our address."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import requests

from treetune.inputs.errors import InputError
from treetune.search.cluster.node import PROTOCOL_LABEL, VERSION_LABEL
from treetune.search.errors import ClusterError, ClusterLoginError
from treetune.search.job.capacity import NodeCapacity, reachable_nodes
from treetune.search.system.addresses import Cluster
from treetune.search.system.redaction import redacted, without_credentials


@dataclass(frozen=True)
class RayNode:
    """A live node, as Ray lists it."""

    address: str
    resources: dict[str, float]
    labels: dict[str, str]


class RayApi:
    """A client of one cluster's Jobs API. What it cannot do raises a `ClusterError`."""

    def __init__(self, cluster: Cluster) -> None:
        self._address = cluster.require("ray").ray.rstrip("/")
        self._token = cluster.ray_token

    def nodes(self) -> list[RayNode]:
        """List the live nodes."""
        listed = self._request("GET", "/api/v0/nodes?limit=10000&detail=1")["data"]["result"]["result"]
        alive = [node for node in listed if node["state"] == "ALIVE"]
        return [RayNode(node["node_ip"], node["resources_total"], node.get("labels") or {}) for node in alive]

    def room(self) -> list[NodeCapacity]:
        """Return the cores and GPUs of each live node, and those that an autoscaler may add."""
        return reachable_nodes((node.resources, node.labels) for node in self.nodes())

    def check_versions(self) -> None:
        """Refuse a cluster with another Ray or treetune than this one.

        Nodes that treetune did not start carry no version. Their coordinator checks it, once it runs.
        """
        theirs = self._request("GET", "/api/version")["ray_version"]
        ours = version("ray")
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise InputError(
                f"The cluster runs Ray {theirs}, and this treetune needs {ours}. Install the same on both."
            )
        nodes = self.nodes()
        for node in nodes:
            check_treetune_version(node.labels.get(VERSION_LABEL), version("treetune"), f"The node {node.address}")
        check_nodes_agree(nodes)

    def submit(self, submission_id: str, entrypoint: str, job: str) -> None:
        """Have the head run the shell command `entrypoint` for the job called `job`."""
        body = {"submission_id": submission_id, "entrypoint": entrypoint, "metadata": {"treetune.job": job}}
        self._request("POST", "/api/jobs/", body)

    def stop(self, submission_id: str) -> None:
        """Have the head send a submission SIGTERM, and SIGKILL a few seconds later."""
        self._request("POST", f"/api/jobs/{submission_id}/stop", missing_ok=True)

    def has_ended(self, submission_id: str) -> bool:
        """Say whether a submission is over, or unknown to Ray, as after a restart of the head."""
        found = self._request("GET", f"/api/jobs/{submission_id}", missing_ok=True)
        return found is None or found["status"] in ("FAILED", "STOPPED", "SUCCEEDED")

    def output(self, submission_id: str) -> str:
        """Return what a submission printed, without secrets."""
        found = self._request("GET", f"/api/jobs/{submission_id}/logs", missing_ok=True)
        return redacted(found["logs"]) if found else ""

    def _request(self, method: str, path: str, body: object = None, missing_ok: bool = False) -> Any:
        where = without_credentials(self._address)
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        try:
            response = requests.request(method, self._address + path, json=body, headers=headers, timeout=(5, 60))
            if response.ok:
                return response.json()
        except requests.RequestException as error:
            raise ClusterError(
                f"Ray's Jobs API does not answer at {where} ({type(error).__name__}). It is at the dashboard's "
                "address, usually port 8265."
            ) from None
        if response.status_code in (401, 403):
            raise ClusterLoginError(f"Ray at {where} wants its token. Set RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH.")
        if response.status_code == 404 and missing_ok:
            return None
        last_line = (response.text.strip().splitlines() or [response.reason])[-1]
        raise ClusterError(f"Ray at {where} refused: {redacted(last_line)[:300]}")


def check_nodes_agree(nodes: Sequence[RayNode]) -> None:
    """Refuse a cluster whose nodes could not read each other's messages."""
    by_protocol = {node.labels.get(PROTOCOL_LABEL): node for node in nodes if VERSION_LABEL in node.labels}
    if len(by_protocol) > 1:
        addresses = " and ".join(node.address for node in by_protocol.values())
        raise InputError(f"The nodes {addresses} run different builds of treetune. Install the same on all.")


def check_treetune_version(theirs: str | None, ours: str, who: str) -> None:
    """Refuse a machine, which the message calls `who`, whose treetune is not the job's."""
    if theirs not in (None, ours):
        raise InputError(f"{who} runs treetune {theirs}, and the job is from {ours}. Install the same on both.")
