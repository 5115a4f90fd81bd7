"""Low-level pieces that compiled loops share: vectors, the matrix tile, hash tables and threads."""
