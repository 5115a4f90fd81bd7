"""What a model learned: contributions to its logits, the rules that it memorised, and its embeddings."""
