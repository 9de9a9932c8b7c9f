"""Runs the command line as `python -m treetune`."""

from treetune.cli import main

main()
