"""Places to run the engine's tasks. None of them knows what a task does."""
