"""Which of a config's settings make a difference on some data. Imports no torch."""

from dataclasses import fields

from treetune.inputs.problem import Problem
from treetune.models.settings.backbone import BACKBONE_FIELDS, BackboneConfig
from treetune.models.settings.config import DerivingConfig, EmbeddingConfig, SeededConfig, TargetConfig, TrainingConfig
from treetune.models.settings.default_spaces import derived_space
from treetune.models.settings.space import Space


def own_fields(config_type: type, base: type | None = None) -> set[str]:
    """Name the fields of a config's class, less those that it has from `base`."""
    return {field.name for field in fields(config_type)} - (own_fields(base) if base else set())


def idle_on_this_data(config: TrainingConfig, problem: Problem) -> set[str]:
    """Name the shared settings that are about another kind of input or task, or about columns that it lacks."""
    idle = {"target_scale"} if problem.task == "classification" else set()
    if isinstance(config, SeededConfig) and (config.seeds == 1 or problem.image_shape):
        idle.add("seeds")
    if problem.image_shape is None:
        idle |= own_fields(BackboneConfig, TrainingConfig)
        return idle | own_fields(DerivingConfig, TargetConfig) - derived_space(problem).keys()
    if isinstance(config, BackboneConfig) and config.frozen is None:
        idle |= {*BACKBONE_FIELDS} - {"backbone"}
    return idle | own_fields(EmbeddingConfig, TargetConfig)


def idle_by_conditions(config: TrainingConfig, space: Space) -> set[str]:
    """Name the settings that the space draws only with other values of earlier ones."""
    idle: set[str] = set()
    for name, options in space.items():
        if any(parent in idle or getattr(config, parent) not in needed for parent, needed in options.when.items()):
            idle.add(name.partition(".")[0])
    return idle
