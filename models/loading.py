"""The way from a saved member to a live model."""

import safetensors.torch
import torch

from treetune.inputs.problem import Problem
from treetune.models.model import Model
from treetune.models.registry import family_of
from treetune.models.saved import SavedMember


def load_member(member: SavedMember, problem: Problem) -> Model:
    """Build the member's modules by its family's learner, and fill them with its weights."""
    family = family_of(member.family, member.config)
    config = family.configure(member.config)
    learner = family.learner(config, problem)
    with torch.random.fork_rng(devices=[]):  # building draws weights; the caller's seed is not ours to use
        tree = learner.build(member.structure)
        model = Model(member.family, config, learner.scaling(), tree, family.frozen_backbone(config))
    model.load_state_dict(safetensors.torch.load(member.weights))
    return model.eval()
