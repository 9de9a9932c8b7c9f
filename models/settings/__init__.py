"""Configs and search spaces, as plain data. Nothing here imports torch."""
