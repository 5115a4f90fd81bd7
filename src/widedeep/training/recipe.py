"""The presets: every choice that the options leave open."""

from dataclasses import dataclass, replace
from typing import Any

from widedeep.config import Options
from widedeep.kernels.tile import HAS_BFLOAT16
from widedeep.network.optimisers import Rules
from widedeep.network.scorer import is_paired

_STEPS_UNCHECKED = 200


@dataclass(frozen=True)
class Recipe:
    hidden: tuple[int, ...]
    embedding_dim: int
    batch_size: int
    epochs: int
    min_count: int
    rules: Rules
    embedding_scale: float  # the starting embeddings' standard deviation
    paired: bool = HAS_BFLOAT16
    checks: int = 4  # validations an epoch
    patience: int = 4  # checks without a new best, before stopping
    cut: float = 1.0  # the deep part's rates are multiplied by this at each check without a new best
    hide_rare: float = 0.0  # an id seen c times is hidden as unknown with chance this / (this + c)
    smoothing: float = 0.0  # of the history statistics, in expected rows of the rarer class; 0 for no statistics
    ramps: int = 0
    even: bool = False  # see `fit_scale`
    pair_term: bool = False
    pair_gain: float = 0.0  # see `open_pair_path`


def choose_recipe(options: Options, rows: int, validated: bool, warm: bool) -> Recipe:
    recipe = _auto(rows) if options.preset == "auto" else _paper(rows)
    if not validated:  # nothing would stop a long run from overfitting
        steps = -(-rows // (options.batch_size or recipe.batch_size))
        recipe = replace(recipe, epochs=1 if warm else min(max(2, _STEPS_UNCHECKED // steps), 5))
    return with_options(recipe, options)


def with_options(recipe: Recipe, options: Options) -> Recipe:
    """The recipe, with what the options spell out."""
    on_cpu = options.device == "cpu"
    precision = options.precision or ("float32" if on_cpu and not HAS_BFLOAT16 else "bfloat16")
    paired = is_paired(precision) if on_cpu else precision == "bfloat16"
    rates = {"l1": "l1", "learning_rate": "layer_rate", "embedding_rate": "embedding_rate", "wide_rate": "wide_rate"}
    rules: dict[str, Any] = {
        rule: float(value) for name, rule in rates.items() if (value := getattr(options, name)) is not None
    }
    sizes = ("hidden", "embedding_dim", "batch_size", "epochs", "min_count")
    given = {name: value for name in sizes if (value := getattr(options, name)) is not None}
    return replace(recipe, **given, rules=recipe.rules._replace(**rules), paired=paired)


def _paper(rows: int) -> Recipe:
    return Recipe(
        hidden=(256, 128, 64),
        embedding_dim=16,
        batch_size=32 if rows < 2e3 else 128 if rows < 1e4 else 256 if rows < 2e5 else 512 if rows < 1e6 else 1024,
        epochs=30,
        min_count=2,
        rules=Rules(layer_rate=0.02, layer_start=10.0),
        embedding_scale=0.02,
    )


def _auto(rows: int) -> Recipe:
    wide = Rules(wide_rate=0.02, wide_start=1.0, l1=1.0, l2=0.5)
    return replace(
        _paper(rows),
        hidden=(256, 128) if rows >= 10_000 else (128, 64),
        min_count=1,
        rules=wide._replace(
            embedding_rate=0.035,
            shrink=0.3,
            layer_rate=2e-3 if rows >= 10_000 else 4e-3,
            adam=True,
            weight_decay=0.01,
            averaging=0.99,
        ),
        embedding_scale=0.01,
        patience=5 if rows <= 1e6 else 3,
        cut=0.7,
        hide_rare=4.0,
        smoothing=1.0,
        ramps=16,
        even=True,
        pair_term=True,
        pair_gain=30.0,
    )
