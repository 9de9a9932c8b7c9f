"""The sections of a job's report.html."""
