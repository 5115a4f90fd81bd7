"""Training the ranker: a softmax over each chosen item and some that were passed over."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widedeep.batch import Batch, Block, Floats, Indices, Targets, span_positions
from widedeep.config import Options
from widedeep.errors import WideDeepError
from widedeep.kernels.hashing import draws
from widedeep.messages import progress_bar, say
from widedeep.model.description import Check
from widedeep.network.layout import Layout
from widedeep.network.losses import RANKING
from widedeep.network.scorer import Scorer
from widedeep.network.stepper import Stepper
from widedeep.recommend.content import Content
from widedeep.recommend.lessons import Examples, cuts_of, in_pieces, past_requests, sampled_lists, whole_lists
from widedeep.recommend.measures import ndcg_and_recall
from widedeep.recommend.planning import RECIPE, fit_encoder, ranker_layout, starting_state
from widedeep.recommend.ranker import Pairs, Ranker, blend, encode
from widedeep.recommend.records import Records
from widedeep.recommend.retrieval import Retrieval
from widedeep.recommend.segments import Segments
from widedeep.recommend.sparse import Sparse
from widedeep.training.course import steady_noise
from widedeep.training.recipe import Recipe, with_options
from widedeep.training.slots import check_fits
from widedeep.training.state import State

_UNCHECKED_TRUST = 0.5
_GROUP = 16  # rows: a positive and its negatives
_MOST_REQUESTS, _MOST_CHECKED = 15_000, 1_200
_FEWEST_POSITIVES, _FEWEST_GROUPS_AN_EPOCH = 50, 10_000


class Lists(NamedTuple):
    """Examples, encoded and laid end to end."""

    batch: Batch
    pairs: Sparse
    chances: Floats
    signals: Floats
    chosen: Indices  # [requests]: how many items, on the list or not


class Fitted(NamedTuple):
    ranker: Ranker
    history: list[Check]
    held_out: dict[str, float]  # NDCG@20 on users that the ranker did not learn from


def fit_ranker(
    records: Records, final: Retrieval, content: Content, options: Options, threads: int, earlier: Ranker | None
) -> Fitted:
    log, recipe, cuts = records.log, with_options(RECIPE, options), cuts_of(records.log, options.seed)
    random, share = np.random.default_rng([options.seed, 23]), options.valid_fraction
    learned, checked, base = [], [], np.ones(len(log.users), bool)
    with progress_bar("Replaying the log", len(cuts)) as advance:
        for cut in cuts:
            known = log.take(cut.known)
            segments = Segments.fit(records, known, options.seed)
            retrieval = Retrieval.fit(known, final.items, final.period, segments, options.seed, threads)
            asked = past_requests(records, cut, retrieval, _MOST_REQUESTS // len(cuts), random)
            bar = min(0.15, _MOST_CHECKED / len(cuts) / max(len(asked.users), 1)) if share is None else share
            place = draws(records.users.keys[asked.users], options.seed, 24)
            held = (place < bar) & (asked.blocked.lengths == asked.histories.seen.lengths)
            learned += [
                sampled_lists(piece, retrieval, content, random)
                for piece in in_pieces(asked.take(np.flatnonzero(place >= bar)))
            ]
            checked += [whole_lists(piece, retrieval, content) for piece in in_pieces(asked.take(np.flatnonzero(held)))]
            base &= ~cut.held
            advance(1)

    encoder = fit_encoder(records, log.take(base), options, recipe, earlier)
    standard = _standard(learned, final.signal_count(records.logged_requests(log.users[:0], log.contexts[:0]), content))
    if earlier and earlier.standard.shape == standard.shape:
        standard = np.where(earlier.standard[1] > 0, earlier.standard, standard)
    layout = ranker_layout(encoder, options, recipe, standard.shape[1])
    check_fits(layout, threads)
    state = starting_state(layout, encoder, recipe, options.seed, earlier)

    def encoded(parts: Sequence[Examples]) -> Lists:
        batches = []
        for asked, pairs, _, as_new, signals in parts:
            rows = Pairs.of(asked.requests, asked.histories.seen, pairs)
            batches.append(encode(encoder, standard, rows.keyed(records.catalogue, as_new), signals))
        chances, signals, chosen = map(
            np.concatenate, zip(*((p.chances, p.signals[:, :1], p.asked.chosen.lengths) for p in parts), strict=True)
        )
        return Lists(Batch.join(batches), Sparse.stacked([part.pairs for part in parts]), chances, signals, chosen)

    if sum(len(_positives(part.pairs)) for part in learned) < _FEWEST_POSITIVES:
        say("The log is too short to train the ranker on, so items come in retrieval's order.")
        return Fitted(Ranker(encoder, standard, layout, state.weights, 0.0), [], {})
    valid = encoded(checked) if any(part.pairs.values.any() for part in checked) else None
    history = _learn(state, layout, recipe, encoded(learned), valid, random, threads)
    weights = state.weights._replace(layers=state.moments.layer_average)
    trust, held_out = _UNCHECKED_TRUST, dict[str, float]()
    if valid:
        trust, held_out = _choose_trust(valid, Scorer(layout, weights).logits(valid.batch, threads)[:, 0])
        say("On held-out users, NDCG@20 is {ndcg:.4f}; in retrieval's order, {retrieval_ndcg:.4f}.".format(**held_out))
    return Fitted(Ranker(encoder, standard, layout, weights, trust), history, held_out)


def _standard(parts: Sequence[Examples], width: int) -> Floats:
    """A signal that never varied gets the factor 0, since nothing was learned about it."""
    sample = np.concatenate([np.zeros((0, width), np.float32), *(part.signals[::7] for part in parts)])
    if not len(sample):
        return np.zeros((2, width), np.float32)
    spread = sample.std(0, np.float64)
    return np.array([sample.mean(0, np.float64), (spread > 1e-5) / spread.clip(0.1)], np.float32)


def _positives(pairs: Sparse) -> Indices:
    """Those that have a negative to be compared with."""
    return np.flatnonzero((pairs.values > 0) & (pairs.sums() < pairs.lengths)[pairs.rows])


def _learn(
    state: State, layout: Layout, recipe: Recipe, lists: Lists, valid: Lists | None,
    random: np.random.Generator, threads: int,
) -> list[Check]:  # fmt: skip
    pairs, position, rows = lists.pairs, state.position, lists.pairs.rows
    positives = _positives(pairs)
    negatives = pairs._replace(columns=np.arange(len(rows), dtype=np.int32)).where(pairs.values == 0)
    weights = 1 / np.sqrt(pairs.sums().clip(1))[rows]  # so that heavy users do not decide everything
    weights = (weights / weights[positives].mean()).astype(np.float32)
    labels = np.stack([pairs.values, lists.chances], 1)
    block = Block(lists.batch, Targets(labels, weights, *(np.zeros(0, kind) for kind in ("u8", "f8", "i8"))))
    noise = steady_noise(recipe, _embedding_counts(layout, lists.batch.take(positives)))
    lanes = 1 << min(threads, 8).bit_length() - 1  # a power of two, so that each lane's share is whole groups
    batch_size = math.ceil(recipe.batch_size / (lanes * _GROUP)) * lanes * _GROUP
    stepper = Stepper(layout, batch_size, lanes, recipe.paired, RANKING)
    positives = np.tile(positives, min(math.ceil(_FEWEST_GROUPS_AN_EPOCH / len(positives)), 20))
    while position.legs < recipe.epochs and (valid is None or position.legs - position.best_legs < recipe.patience):
        firsts = random.permutation(positives)
        starts, stops = negatives.spans[rows[firsts]].T[..., None]
        others = negatives.columns[random.integers(starts, stops, (len(firsts), _GROUP - 1))]
        order = np.column_stack([firsts, others]).ravel()
        noise = noise._replace(seeds=random.integers(2**63, size=pairs.height, dtype=np.uint64)[rows])
        with progress_bar(f"Epoch {position.legs + 1}", len(order)) as advance:
            loss = stepper.run(state.weights, state.moments, recipe.rules, position.steps, block, order, noise, advance)
        position.legs, position.steps = position.legs + 1, position.steps + math.ceil(len(order) / batch_size)
        check = Check(position.legs, len(firsts), loss / len(firsts))
        if not check.train_loss < 1e4 or not np.isfinite(state.weights.layers).all():
            raise WideDeepError("Training diverged. Lower `learning_rate`, `embedding_rate` or `wide_rate`.")
        if valid:
            scorer = Scorer(layout, state.weights._replace(layers=state.moments.layer_average))
            check.valid_loss = _list_loss(valid.pairs, scorer.logits(valid.batch, threads)[:, 0])
            if position.best_loss is None or check.valid_loss < position.best_loss:
                state.keep_as_best(check.valid_loss)
        position.history.append(check)
        # The two losses are over lists of different lengths, so they do not compare.
        held_out = f", validation loss {check.valid_loss:.4f} among whole short lists" if valid else ""
        say(f"epoch {check.epoch}, training loss {check.train_loss:.4f} among {_GROUP} items{held_out}")
    state.return_to_best()
    return position.history


def _embedding_counts(layout: Layout, positives: Batch) -> Floats:
    """How many positives each embedding is learned from. Rare ones are often hidden, which trains the unknown one."""
    counts = np.zeros(layout.shapes["embeddings"][0], np.float32)
    for slot, row, *_ in layout.embedded:
        if slot.kind == "id":
            counts[row : row + slot.size] += np.bincount(positives.ids[:, slot.index], minlength=slot.size)
        elif slot.table:  # table 0 is the items', and being in a history says little about one
            ids = positives.items[span_positions(positives.spans[:, slot.index])]
            counts[row : row + slot.size] += np.bincount(ids, minlength=slot.size)
        counts[row] = np.inf
    return counts


def _list_loss(pairs: Sparse, logits: Floats) -> float:
    """The softmax loss over whole short lists, with requests weighted as in training."""
    rows, logits = pairs.rows, logits.astype(np.float64).clip(-300, 300)
    losses = np.log(np.bincount(rows, np.exp(logits))[rows]) - logits
    return float(np.average(losses, weights=pairs.values / np.sqrt(pairs.sums().clip(1))[rows]))


def _choose_trust(lists: Lists, logits: Floats) -> tuple[float, dict[str, float]]:
    """The network's share of a score: half, unless held-out users clearly favour all of it, or favour none."""
    gains = {}
    for trust in (0.0, 0.5, 1.0):
        ranked = lists.pairs.weighted(blend(logits, lists.signals, trust)).best(20)
        gains[trust] = ndcg_and_recall(ranked, lists.pairs.values[lists.pairs.find(ranked)] > 0, lists.chosen, 20)[0]
    lead, doubt = gains[1.0] - gains[0.5], 0.0 if gains[1.0].mean() > 1.2 * gains[0.0].mean() else 1.5
    trust = 1.0 if lead.mean() > doubt * lead.std() / np.sqrt(len(lead)) else 0.5  # in standard errors
    if gains[trust].mean() < gains[0.0].mean():
        trust = 0.0
    return trust, {"ndcg": float(gains[trust].mean()), "retrieval_ndcg": float(gains[0.0].mean())}
