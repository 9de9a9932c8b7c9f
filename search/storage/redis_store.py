"""A cluster job's state in Redis, and the order in which jobs get room."""

import json
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

import redis
from redis.backoff import ConstantBackoff
from redis.exceptions import ClusterCrossSlotError, ClusterDownError, MasterDownError, MovedError, ReadOnlyError
from redis.retry import Retry
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_fixed

from treetune.inputs.errors import InputError
from treetune.search.errors import ClusterError, ClusterLoginError
from treetune.search.job.capacity import Demand
from treetune.search.job.records import JobRecord, JobSummary
from treetune.search.storage.job_store import Document, JobStore
from treetune.search.storage.locks import RequireLock
from treetune.search.storage.redis_locks import renewed_lock
from treetune.search.system.addresses import Cluster
from treetune.search.system.redaction import brief, without_credentials
from treetune.search.system.workspace import check_name, name_taken

LEASE_SECONDS = 15
PATIENCE_SECONDS = 600.0
IN_CLUSTER_MODE = "is in cluster mode, which refuses scripts over several keys. Use one with 'cluster-enabled no'."
IS_A_REPLICA = "is a replica, and takes no writes. Give the primary's address."
_HAND_OVER_SECONDS = 120  # for Ray to start the coordinator that will renew the lease
_RETRY_SECONDS = 0.25
_JOBS = "treetune:jobs"
_QUEUE = "treetune:queue"
_TICKETS = "treetune:tickets"
_NOT_THE_OWNER = "not the owner"

# The owner outlasts its lease. After a restart of Redis it can so go on, unless another has taken over meanwhile.
_AS_OWNER = f"""
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return redis.error_reply('ERR {_NOT_THE_OWNER}') end
return redis.call(ARGV[2], KEYS[2], unpack(ARGV, 3))
"""
_ACQUIRE = """
local holder = redis.call('GET', KEYS[2])
if redis.call('EXISTS', KEYS[1]) == 0 or (holder and holder ~= ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], 'owner', ARGV[1])
redis.call('SET', KEYS[2], ARGV[1], 'EX', ARGV[2])
redis.call('HDEL', KEYS[3], ARGV[3])
return 1
"""
_CREATE = """
if redis.call('EXISTS', KEYS[1]) == 1 then return redis.call('HGET', KEYS[1], 'owner') == ARGV[1] end
redis.call('HSET', KEYS[1], 'owner', ARGV[1], 'record', ARGV[4], 'summary', ARGV[5])
redis.call('SET', KEYS[2], ARGV[1], 'EX', ARGV[2])
redis.call('SADD', KEYS[3], ARGV[3])
return 1
"""
_DELETE = """
redis.call('SREM', KEYS[1], ARGV[1])
redis.call('HDEL', KEYS[2], ARGV[1])
return redis.call('DEL', unpack(KEYS, 3))
"""


def _is_away(error: BaseException) -> bool:
    """Tell whether Redis is down, or in a failover, during which the old primary only reads."""
    is_unreachable = isinstance(error, redis.ConnectionError | redis.TimeoutError | ReadOnlyError | MasterDownError)
    return is_unreachable and not isinstance(error, redis.AuthenticationError)


class RedisJobs:
    """The jobs in a cluster's Redis, over a connection that waits `patience` seconds for a Redis that is away."""

    def __init__(self, cluster: Cluster, patience: float = 1.0) -> None:
        self.cluster = cluster.require("redis")
        self.patience = patience
        self._client = redis.Redis.from_url(
            cluster.redis,
            password=cluster.redis_password or None,
            socket_timeout=10,
            socket_connect_timeout=3,
            retry=Retry(ConstantBackoff(0), 1),
        )

    def call(self, *command: Any) -> Any:
        """Run one command and return its reply, or raise a `ClusterError`."""
        where = without_credentials(self.cluster.redis)
        # redis-py's own Retry counts tries and not seconds, and would also repeat a wrong password.
        patiently = Retrying(
            retry=retry_if_exception(_is_away),
            stop=stop_after_delay(self.patience),
            wait=wait_fixed(_RETRY_SECONDS),
            # A new connection finds the new primary behind the same name.
            before_sleep=lambda _: self._client.connection_pool.disconnect(inuse_connections=False),
            reraise=True,
        )
        try:
            return patiently(self._client.execute_command, *command)
        except redis.AuthenticationError:
            raise ClusterLoginError(f"Redis at {where} wants its password. Set TREETUNE_REDIS_PASSWORD.") from None
        except (ClusterCrossSlotError, ClusterDownError, MovedError) as error:
            if not isinstance(error, MasterDownError):
                raise InputError(f"Redis at {where} {IN_CLUSTER_MODE}") from None
            raise ClusterError(f"Redis at {where} has lost its primary: {brief(error)}") from None
        except ReadOnlyError:
            raise ClusterError(f"Redis at {where} {IS_A_REPLICA}") from None
        except redis.RedisError as error:
            fault = "does not answer" if _is_away(error) else "refused"
            raise ClusterError(f"Redis at {where} {fault}: {brief(error)}") from None

    def locking(self, key: str, what: str) -> AbstractContextManager[RequireLock]:
        """Hold the cluster's lock `key`, which messages say is on `what`."""
        self.call("PING")  # which says why Redis cannot be reached
        lock = self._client.lock(f"treetune:lock:{key}", LEASE_SECONDS, _RETRY_SECONDS, thread_local=False)
        return renewed_lock(lock, what)

    def names(self) -> list[str]:
        """List the jobs' names."""
        return sorted(name.decode() for name in self.call("SMEMBERS", _JOBS))

    def job(self, name: str) -> "RedisJobStore":
        """Return the store of the job `name`, which need not exist yet."""
        return RedisJobStore(self, name)


class RedisJobStore(JobStore):
    """A `JobStore` in Redis, whose lease runs out unless it is renewed, with the job's place in the queue."""

    def __init__(self, jobs: RedisJobs, name: str) -> None:
        super().__init__(check_name(name, "job"))
        self.jobs = jobs
        self._call = jobs.call
        self._key = f"treetune:job:{name}"
        self._lease = f"{self._key}:lease"
        self._journal = f"{self._key}:journal"
        self._log = f"{self._key}:log"

    def be_patient(self) -> None:
        self.jobs.patience = PATIENCE_SECONDS

    def exists(self) -> bool:
        return bool(self._call("HEXISTS", self._key, "summary"))

    def create(self, record: JobRecord, summary: JobSummary) -> None:
        documents = record.model_dump_json(), summary.model_dump_json()
        keys = self._key, self._lease, _JOBS
        if not self._call("EVAL", _CREATE, 3, *keys, self.token, LEASE_SECONDS, self.name, *documents):
            raise name_taken(self.name, "on the cluster")

    def delete(self) -> None:
        self._call("EVAL", _DELETE, 6, _JOBS, _QUEUE, self._key, self._lease, self._journal, self._log, self.name)

    def locking(self) -> AbstractContextManager[RequireLock]:
        return self.jobs.locking(f"job:{self.name}", f"the job {self.name!r}")

    def acquire(self) -> bool:
        ms_left = float("inf")
        while not self._call("EVAL", _ACQUIRE, 3, self._key, self._lease, _QUEUE, self.token, LEASE_SECONDS, self.name):
            ms_left_before = ms_left
            ms_left = self._call("PTTL", self._lease)
            if ms_left > ms_left_before or not self.exists():  # the lease was renewed, so its holder lives
                return False
            time.sleep(_RETRY_SECONDS)
        return True

    def renew(self) -> None:
        self._as_owner("SET", self._lease, self.token, "EX", LEASE_SECONDS)

    def hand_over(self) -> None:
        """Lengthen the lease, so that it lasts until Ray has started the coordinator that will renew it."""
        self._as_owner("SET", self._lease, self.token, "EX", _HAND_OVER_SECONDS)

    def mark_handed(self) -> None:
        """Record that Ray has taken the job under this token."""
        self._as_owner("HSET", self._key, "handed", self.token)

    def handed_token(self) -> str:
        """Return the token under which Ray took the job, or nothing unless that is still the lease's owner."""
        owner, handed = self._call("HMGET", self._key, "owner", "handed")
        return str(handed.decode()) if handed and handed == owner else ""

    def release(self) -> None:
        if self._call("HGET", self._key, "owner") == self.token.encode():
            self.leave_queue()
            self._as_owner("DEL", self._lease)

    def is_leased(self) -> bool:
        return bool(self._call("EXISTS", self._lease))

    def read_journal(self) -> list[str]:
        entries = self._call("HGETALL", self._journal)
        return [entries[position].decode() for position in sorted(entries, key=int)]

    def append_journal(self, position: int, entries: Sequence[str]) -> None:
        self._as_owner("HSET", self._journal, *(part for pair in enumerate(entries, position) for part in pair))

    def set_cancel(self, requested: bool) -> None:
        self._call("HSET", self._key, "cancel", int(requested))

    def cancel_requested(self) -> bool:
        return bool(self._call("HGET", self._key, "cancel") == b"1")

    def append_log(self, text: str) -> None:
        self._as_owner("APPEND", self._log, text)

    def read_log(self, offset: int = 0) -> bytes:
        return bytes(self._call("GETRANGE", self._log, offset, -1))

    def read_record(self) -> JobRecord:
        """Return the record with MLflow's address as this machine knows it, which need not be as the submitter did."""
        record = super().read_record()
        return record.model_copy(update={"tracking_uri": self._tracking_uri(record.tracking_uri)})

    def read_summary(self) -> JobSummary:
        summary = super().read_summary()
        return summary.model_copy(update={"tracking_uri": self._tracking_uri(summary.tracking_uri)})

    def join_queue(self, demand: Demand) -> None:
        """Ask for room behind the jobs that came earlier. A job that is already in the queue keeps its place."""
        entry = self._call("HGET", _QUEUE, self.name)
        ticket = json.loads(entry)["ticket"] if entry else self._call("INCRBY", _TICKETS, 1)
        self._as_owner("HSET", _QUEUE, self.name, json.dumps({"ticket": ticket, "demand": asdict(demand)}))

    def leave_queue(self) -> None:
        """Give up the job's claim to room."""
        self._as_owner("HDEL", _QUEUE, self.name)

    def demands_ahead(self) -> list[Demand]:
        """List what the live jobs before this one in the queue ask for, in their order."""
        entries = {name.decode(): json.loads(entry) for name, entry in self._call("HGETALL", _QUEUE).items()}
        names = sorted(entries, key=lambda name: entries[name]["ticket"])
        ahead = names[: names.index(self.name)] if self.name in entries else names
        return [Demand(**entries[name]["demand"]) for name in ahead if self.jobs.job(name).is_leased()]

    def _tracking_uri(self, recorded: str) -> str:
        return without_credentials(self.jobs.cluster.mlflow) or recorded

    def _read(self, document: Document) -> bytes:
        text = self._call("HGET", self._key, document)
        if text is None:
            raise self._lease_lost_error()
        return bytes(text)

    def _write(self, document: Document, text: str) -> None:
        self._as_owner("HSET", self._key, document, text)

    def _as_owner(self, command: str, key: str, *arguments: object) -> None:
        """Run a command on `key`, in one step with the check that this store is still the lease's owner."""
        try:
            self._call("EVAL", _AS_OWNER, 2, self._key, key, self.token, command, *arguments)
        except ClusterError as error:
            if _NOT_THE_OWNER in str(error):
                raise self._lease_lost_error() from None
            raise
