"""Wide & Deep learning: from a raw log to a ranker."""
