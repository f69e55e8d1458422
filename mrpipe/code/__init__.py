"""What a function reaches, and how it travels to a worker."""
