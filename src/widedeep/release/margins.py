"""How much worse than the live model a new one may be."""

from typing import Annotated

import msgspec

from widedeep.config import Reading, about

_Margin = Annotated[float, msgspec.Meta(ge=0, le=1e30)]


class Margins(Reading, kw_only=True, frozen=True):
    auc_margin: Annotated[_Margin, about("How far AUC may fall.")] = 0.005
    loss_margin: Annotated[_Margin, about("How far the loss may rise, as a share of the live model's.")] = 0.01
    calibration_margin: Annotated[_Margin, about("How much further mean score over rate may lie from 1.")] = 0.05
    ndcg_margin: Annotated[_Margin, about("How far a recommender's NDCG may fall.")] = 0.005
    max_latency: Annotated[_Margin, about("The most milliseconds that a request of 100 rows may take.")] = 250.0
