"""The wide and deep parts as arithmetic on a `Batch`: scoring, gradients and optimisers."""
