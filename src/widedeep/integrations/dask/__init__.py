"""Training and scoring on a Dask cluster. Dask does the scheduling, the transport and the retries."""

from widedeep.errors import needing

with needing("dask"):
    from widedeep.integrations.dask.scoring import assess, predict_frames
    from widedeep.integrations.dask.training import train

__all__ = ["assess", "predict_frames", "train"]
