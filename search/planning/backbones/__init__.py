"""Settling on the pretrained backbones that fit a job's budget and this machine."""
