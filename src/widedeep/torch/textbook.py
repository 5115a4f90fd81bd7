"""Wide & Deep as it is usually taught: built from sizes alone, for inputs that the caller has encoded."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from widedeep.errors import WideDeepError


class TextbookWideAndDeep(nn.Module):
    """logit = output([wide(wide numbers, pair products), deep(deep numbers, embeddings)]), after Cheng et al. 2016.

    >>> module = TextbookWideAndDeep(3, 2, [10, 4], cross_feature_indices=[(0, 2)], hidden_units=[8], embedding_dim=4)
    >>> module(torch.ones(1, 3), torch.ones(1, 2), torch.tensor([[9, 0]])).shape
    torch.Size([1, 1])
    """

    pairs: Tensor  # [2, crosses]

    def __init__(
        self,
        num_wide: int,
        num_deep_dim: int,
        cat_deep_dims: Sequence[int],
        cross_feature_indices: Sequence[Sequence[int]] | None = None,
        hidden_units: Sequence[int] = (256, 128, 64),
        embedding_dim: int = 16,
    ) -> None:
        """The first two count the wide and deep numbers, and `cat_deep_dims` each category's ids.

        Each of `cross_feature_indices` is a pair of wide numbers, by position, whose product joins the wide input.
        """
        super().__init__()
        pairs = [] if cross_feature_indices is None else [list(pair) for pair in cross_feature_indices]
        for pair in pairs:
            if len(pair) != 2 or not all(0 <= index < num_wide for index in pair):
                raise WideDeepError(
                    f"`cross_feature_indices` holds {pair}. Each must be two positions among the {num_wide} wide "
                    "numbers, counted from 0."
                )
        self._widths = {"wide": num_wide, "deep": num_deep_dim, "categories": len(cat_deep_dims)}
        self.register_buffer("pairs", torch.tensor(pairs, dtype=torch.int64).reshape(-1, 2).T, persistent=False)
        self.wide = nn.Linear(num_wide + len(pairs), 1)
        self.embeddings = nn.ModuleList(nn.Embedding(size, embedding_dim) for size in cat_deep_dims)
        widths = [num_deep_dim + len(cat_deep_dims) * embedding_dim, *hidden_units]
        self.deep = nn.Sequential(*(part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())))
        self.output = nn.Linear(1 + widths[-1], 1)

    def forward(self, wide: Tensor, deep: Tensor, categories: Tensor) -> Tensor:
        """Logits [rows, 1], from [rows, num_wide], [rows, num_deep_dim] and integer ids [rows, categories]."""
        for (name, width), given in zip(self._widths.items(), (wide, deep, categories), strict=True):
            if given.shape[1:] != (width,):
                raise WideDeepError(f"`{name}` has the shape {list(given.shape)}, and must have [rows, {width}].")
        products = wide[:, self.pairs[0]] * wide[:, self.pairs[1]]
        embedded = [table(categories[:, column]) for column, table in enumerate(self.embeddings)]
        parts = self.wide(torch.cat([wide, products], 1)), self.deep(torch.cat([deep, *embedded], 1))
        return self.output(torch.cat(parts, 1))
