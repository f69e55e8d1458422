"""Recording `join` and `using`."""
