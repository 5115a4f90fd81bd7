"""Train the textbook Wide & Deep with a plain PyTorch loop, on simulated rows.

python examples/torch_textbook.py
"""

import torch
from torch.utils.data import DataLoader, TensorDataset

from widedeep.torch import TextbookWideAndDeep

ROWS, HELD_OUT, CATEGORIES = 6000, 1000, [20, 5]

torch.manual_seed(0)
wide, deep = torch.randn(ROWS, 3), torch.randn(ROWS, 2)
categories = torch.stack([torch.randint(size, (ROWS,)) for size in CATEGORIES], 1)
# A product for the wide part to find, and a curve and a category for the deep part.
truth = 3 * wide[:, 0] * wide[:, 1] + 2 * deep[:, 0].abs() - 3 * (categories[:, 0] % 2)
labels = torch.bernoulli(truth.sigmoid())[:, None]
rows = TensorDataset(wide, deep, categories, labels)

network = TextbookWideAndDeep(
    num_wide=3,
    num_deep_dim=2,
    cat_deep_dims=CATEGORIES,
    cross_feature_indices=[(0, 1), (1, 2)],
    hidden_units=[32, 16],
    embedding_dim=4,
)
optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(6):
    for *features, label in DataLoader(TensorDataset(*rows[HELD_OUT:]), batch_size=128, shuffle=True):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(network(*features), label).backward()
        optimiser.step()

*features, label = rows[:HELD_OUT]
accuracy = ((network(*features) > 0) == label).float().mean().item()
print(f"Held-out accuracy: {accuracy:.3f}")
