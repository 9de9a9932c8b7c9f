"""The runners that train a job's trials: on Ray, or in this process."""
