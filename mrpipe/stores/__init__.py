"""Where blocks wait between tasks."""
