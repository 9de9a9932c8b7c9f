"""Runs on a real Ray of two workers, in a process of its own, and writes what happened as JSON."""

import json
import os
import sys
import time
from pathlib import Path
from unittest import mock

from treetune.search.local.embedded_ray import EmbeddedRay

PARAMS = {"width": 4, "growth_epochs": 6, "epochs": 2, "learning_rate": 0.02, "batch_size": 16, "max_levels": 3}
WIDE = {"frontier": "level", "candidate_seeds": 2, "candidate_widths": 2, "min_gain": 0.0, "max_levels": 2}


def meet(data, job):
    """Ends only when both jobs run at once. On another worker than the trial's, it may then die."""
    folder, number, trial_pid, dies = job
    Path(folder, str(number)).touch()
    give_up = time.monotonic() + 120
    while len(list(Path(folder).iterdir())) < 2 and time.monotonic() < give_up:
        time.sleep(0.01)
    if dies and os.getpid() != trial_pid:
        os._exit(1)
    return number, os.getpid() == trial_pid, data.train.n


def share_of(data, job):
    """The share of a GPU that Ray gave the job, and the process that ran it."""
    import ray

    meet(data, job)
    _, _, trial_pid, _ = job
    if os.getpid() == trial_pid:
        return None, trial_pid
    return ray.get_runtime_context().get_assigned_resources().get("GPU"), os.getpid()


def chosen_gpu():
    from treetune.models.training.device import Device
    from treetune.workers.gpus import reserved_device

    with mock.patch.object(Device, "find", lambda share, index: index):
        return reserved_device(1.0), os.environ["CUDA_VISIBLE_DEVICES"]


def main(scratch):
    # Two logical GPUs, which stand for the node's numbers 15 and 13.
    os.environ.update(RAY_OVERRIDE_RESOURCES='{"GPU": 2}', CUDA_VISIBLE_DEVICES="15,13")
    EmbeddedRay(scratch).start(2)
    import ray
    from support import prepared, run_trial

    from treetune.models.registry import FAMILIES
    from treetune.workers.mapping import ray_mappers
    from treetune.workers.process import TASK_OPTIONS, prepare_process

    prepare_process()
    data = prepared("multiclass")
    shared = ray.put(data.dataset)

    def meeting(name, dies, work=meet, gpus=0.0):
        scaling = FAMILIES["ant"].learner(FAMILIES["ant"].configure({}), data.dataset.problem).scaling()
        scaling.fit(data.dataset, 0)
        (scratch / name).mkdir()
        jobs = [(str(scratch / name), number, os.getpid(), dies) for number in range(2)]
        mapper = ray_mappers(shared, gpus)(scaling.training_data(data.dataset, 0), scaling, 0)
        return mapper(work, jobs)

    def compare(params):
        serial = run_trial(data, "ant", params)
        parallel = run_trial(data, "ant", params, make_mapper=ray_mappers(shared, gpus=0.0))
        steps = parallel.artifacts["growth.json"]
        return {
            "same": serial.members == parallel.members,
            "steps": len(steps),
            "workers": len({candidate["worker"] for step in steps for candidate in step["candidates"]}),
        }

    seen = {"together": meeting("together", dies=False), "leaf": compare(PARAMS), "level": compare(PARAMS | WIDE)}
    seen["death"] = meeting("death", dies=True)
    seen["shares"] = [meeting(f"share-{number}", False, share_of, gpus=0.5)[0] for number in range(2)]
    choose = ray.remote(**TASK_OPTIONS, num_gpus=1)(chosen_gpu)
    seen["gpus"] = [ray.get(choose.remote())]
    ray.get(ray.util.placement_group([{"GPU": 1}]).ready())
    seen["gpus"].append(ray.get(choose.remote()))
    ray.get(ray.util.placement_group([{"CPU": 2}]).ready())
    seen["full"] = compare(PARAMS)
    (scratch / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
