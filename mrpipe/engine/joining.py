"""Running `join` and `using`."""
