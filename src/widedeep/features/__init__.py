"""From raw values to a `Batch`: roles, keys, vocabularies, bins, crosses and labels."""
