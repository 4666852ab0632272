"""Several ops as one kernel."""
