"""A tiny trial of each family, which meets whatever would break a real one on this machine."""

from dataclasses import dataclass, field

from treetune.workers.process import prepare_process

_TRIAL_SECONDS = 1.0
_GPU_SHARE = 0.1  # it runs beside the trials of any job


@dataclass(frozen=True)
class Rehearsal:
    """What came of the trials on one device.

    Args:
        device: Its name.
        families: Those that were tried.
        faults: A sentence for each trial that failed, or for a GPU that cannot be used at all.
    """

    device: str
    families: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def rehearse(gpu: int | None = None) -> Rehearsal:
    """Train each family on each kind of data that it takes, on the CPU or on the GPU of that index."""
    prepare_process()
    import torch

    from treetune.inputs.preparing.made_up import made_up_images, made_up_table
    from treetune.models.metrics import DEFAULT_METRICS
    from treetune.models.registry import public_families
    from treetune.models.training.device import Device
    from treetune.models.training.devices.support import gpu_fault
    from treetune.workers.messages import TrialFailure, TrialOrder
    from treetune.workers.trial import Trial

    if gpu is not None and (fault := gpu_fault(gpu)):
        return Rehearsal(f"GPU {gpu}", faults=[f"Trials that reserve it will run on one core. {fault}"])
    rehearsal = Rehearsal("the CPU" if gpu is None else torch.cuda.get_device_name(gpu), list(public_families()))
    # A family's first and last starters differ most.
    cases = {
        "a table of classes": (made_up_table(120, "classification", n_columns=4), 0),
        "a regression": (made_up_table(120, "regression", n_columns=4), -1),
        "images": (made_up_images(40, side=16), 0),
    }
    for kind, (dataset, starter) in cases.items():
        problem = dataset.problem
        for name, family in public_families().items():
            if not family.supports(problem):
                continue
            config = family.configure(family.starters(problem)[starter] | {"epochs": 1})
            order = TrialOrder(0, name, config, DEFAULT_METRICS[problem.task], seed=0, seconds=_TRIAL_SECONDS)
            try:
                Trial(order, dataset, device=Device() if gpu is None else Device.find(_GPU_SHARE, gpu)).run()
            except Exception as error:  # whatever it is, saying so is the job
                rehearsal.faults.append(f"{name} will fail on {kind}. {TrialFailure.of(error).reason}")
    return rehearsal
