"""What the person at the terminal sees of jobs. Progress goes to stderr, and results to stdout."""

from treetune.display.console import printable
from treetune.display.jobs import print_jobs, print_status
from treetune.display.live import SearchDisplay

__all__ = ["SearchDisplay", "print_jobs", "print_status", "printable"]
