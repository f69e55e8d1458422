"""`Processes`, and the worker processes that it starts."""
