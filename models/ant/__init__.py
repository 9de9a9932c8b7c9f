"""Adaptive Neural Trees (Tanno et al., 2019)."""
