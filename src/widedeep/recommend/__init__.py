"""Recommending from a log of interactions: retrieval makes a short list, and a Wide & Deep network ranks it."""

from widedeep.recommend.recommender import Recommender

__all__ = ["Recommender"]
