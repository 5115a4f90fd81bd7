"""The HTTP server: a supervisor that follows the model file, and workers that answer requests."""
