"""Wide & Deep in plain float64 NumPy (Cheng et al. 2016), to check the engines against.

Every look-up is a product with a dense [rows, table rows] matrix, so it suits small tables only. It shares with
the product just the `Layout`, which says where each weight lives.
"""

import numpy as np

from widedeep.network.weights import layer_views
from widedeep.network.wiring import NO_NOISE

WORD = 2**64 - 1


def mix(bits):
    """The SplitMix64 finaliser, on Python's integers."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WORD
    return bits ^ bits >> 31


def combine(first, second):
    return mix(((int(first) + 1) * 0x9E3779B97F4A7C15 + int(second)) & WORD)


def ftrl(weight, z, n, gradient, rate, start, l1, l2):
    """McMahan et al. 2013, algorithm 1, with TensorFlow's 2 * l2. Returns the new weight, z and n."""
    grown = n + gradient**2
    z = z + gradient - (np.sqrt(start + grown) - np.sqrt(start + n)) / rate * weight
    return np.where(abs(z) <= l1, 0, -(z - np.sign(z) * l1) / (np.sqrt(start + grown) / rate + 2 * l2)), z, grown


def adagrad(weight, squares, gradient, rate, start):
    squares = squares + gradient**2
    return weight - rate * gradient / np.sqrt(start + squares), squares


def adamw(weight, mean, squares, gradient, rate, decay, step):
    """Kingma and Ba 2015, in the form at the end of their section 2, with decoupled decay. Steps count from 1."""
    mean, squares = 0.9 * mean + 0.1 * gradient, 0.999 * squares + 0.001 * gradient**2
    corrected = rate * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    return weight * (1 - rate * decay) - corrected * mean / (np.sqrt(squares) + 1e-6), mean, squares


def loss_and_slope(task, logits, labels, weights):
    """The weighted, summed loss and its gradient by the logits. A missing label adds nothing."""
    weights = weights.astype(float)[:, None]
    if task == "multiclass":
        chosen = labels == np.arange(logits.shape[1])
        logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return -(weights * chosen * logs).sum(), weights * (np.exp(logs) - chosen)
    weights, labels = weights * ~np.isnan(labels), np.nan_to_num(labels)
    if task == "regression":
        return (weights * (logits - labels) ** 2 / 2).sum(), weights * (logits - labels)
    return (weights * (np.logaddexp(0, logits) - labels * logits)).sum(), weights * (1 / (1 + np.exp(-logits)) - labels)


def parameters_of(layout, weights):
    """The product's weights by name, as float64 copies without padding."""
    named = {"embeddings": weights.embeddings, "wide": weights.wide}
    for layer, (matrix, biases) in enumerate(layer_views(layout, weights.layers)):
        named |= {f"matrix {layer}": matrix, f"biases {layer}": biases}
    return {name: array.astype(float) for name, array in named.items()}


def bfloat16(values):
    """Rounded to eight significant bits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(np.round(fractions * 256) / 256, exponents)


class Reference:
    def __init__(self, layout, weights, operand=np.asarray):
        """`operand` is applied to what goes into the layers' products."""
        self.layout, self.steps, self.operand = layout, 0, operand
        self.parameters, self.statistics = parameters_of(layout, weights), weights.statistics.astype(float)
        self.first, self.second = ({n: np.zeros_like(p) for n, p in self.parameters.items()} for _ in range(2))
        self.average = {name: p.copy() for name, p in self.parameters.items() if name not in ("embeddings", "wide")}

    def logits(self, batch, rows=None, noise=NO_NOISE):
        return self._forward(batch, np.arange(batch.rows) if rows is None else rows, noise)[0]

    def gradients(self, block, rows, noise=NO_NOISE):
        """The loss, its gradient by each parameter, and which rows of the two tables were read."""
        layout, targets = self.layout, block.targets
        logits, wide, pools, layers, read = self._forward(block.batch, rows, noise)
        loss, delta = loss_and_slope(layout.task, logits, targets.labels[rows], targets.weights[rows])
        gradients = {"wide": wide.T @ delta, "embeddings": np.zeros(layout.shapes["embeddings"])}
        for layer, (inputs, slopes) in reversed(list(enumerate(layers))):
            delta = delta * slopes
            gradients |= {
                f"matrix {layer}": self.operand(inputs).T @ self.operand(delta),
                f"biases {layer}": delta.sum(0),
            }
            delta = self.operand(delta) @ self.operand(self.parameters[f"matrix {layer}"]).T
        dim, count = layout.embedding_dim, len(pools)
        for place, pool in enumerate(pools):
            own = delta[:, place * dim :][:, :dim]
            if layout.pair_term:
                others = (sum(pools) - pool) @ self.parameters["embeddings"]
                own = own + delta[:, count * dim :][:, :dim] * others / count
            gradients["embeddings"] += pool.T @ own
        return loss, gradients, read

    def train(self, block, order, batch_size, rules, noise=NO_NOISE):
        batches = (order[begin : begin + batch_size] for begin in range(0, len(order), batch_size))
        return sum(self._step(block, rows, rules, noise) for rows in batches)

    def _step(self, block, rows, rules, noise):
        loss, gradients, read = self.gradients(block, rows, noise)
        for name, gradient in gradients.items():
            at = sorted(read[name]) if name in read else slice(None)
            arrays = self.parameters[name], self.first[name], self.second[name]
            (weight, first, second), gradient = (array[at] for array in arrays), gradient[at]
            if name == "wide":
                settings = rules.wide_rate, rules.wide_start, rules.l1, rules.l2
                weight, first, second = ftrl(weight, first, second, gradient, *settings)
            elif name == "embeddings":
                if len(noise.rarity):
                    weight = weight * (1 - rules.shrink * noise.rarity[at, None])
                weight, second = adagrad(weight, second, gradient, rules.embedding_rate, rules.embedding_start)
            elif rules.adam:
                settings = rules.layer_rate, rules.weight_decay, self.steps + 1
                weight, first, second = adamw(weight, first, second, gradient, *settings)
            else:
                weight, second = adagrad(weight, second, gradient, rules.layer_rate, rules.layer_start)
            for array, new in zip(arrays, (weight, first, second), strict=True):
                array[at] = new
        survives = min(rules.averaging, self.steps / (self.steps + 9))
        self.average = {n: survives * old + (1 - survives) * self.parameters[n] for n, old in self.average.items()}
        self.steps += 1
        return loss

    def _forward(self, batch, rows, noise):
        layout, parameters, read = self.layout, self.parameters, {"embeddings": set(), "wide": set()}
        wide = np.zeros((len(rows), len(parameters["wide"])))
        for placed in layout.wide:
            wide[:, 0] = 1
            for place, row in enumerate(rows):
                for id_, weight in _entries(placed.slot, batch, row, average=False):
                    wide[place, placed.row + id_] += weight
                    read["wide"] |= {0, placed.row + id_}
        logits = np.array(layout.offset) + wide @ parameters["wide"]

        pools = [np.zeros((len(rows), len(parameters["embeddings"]))) for _ in layout.embedded]
        for pool, placed in zip(pools, layout.embedded, strict=True):
            for place, row in enumerate(rows):
                for id_, weight in _entries(placed.slot, batch, row):
                    at = placed.row + (0 if _is_hidden(noise, row, placed, id_) else id_)
                    pool[place, at] += weight
                    read["embeddings"].add(at)
        parts = [pool @ parameters["embeddings"] for pool in pools]
        if layout.pair_term:
            parts.append(sum(one * other for i, one in enumerate(parts) for other in parts[:i]) / len(parts))
        for slot, *_ in layout.numbers:
            value = batch.numbers[rows, slot.index, None].astype(float)
            parts.append((value * slot.ramps - np.arange(slot.ramps)).clip(0, 1) - 0.5 if slot.ramps else value)
        for placed in layout.counted:
            parts.append(np.zeros((len(rows), layout.statistics)))
            for place, row in enumerate(rows):
                fold = noise.folds[row] if len(noise.folds) else 0
                for id_, weight in _entries(placed.slot, batch, row):
                    parts[-1][place] += weight * self.statistics[(placed.row + id_) * noise.fold_count + fold]
        if not parts:
            return logits, wide, pools, [], read

        values, layers = np.hstack(parts), []
        for layer in range(len(layout.hidden) + 1):
            sums = self.operand(values) @ self.operand(parameters[f"matrix {layer}"]) + parameters[f"biases {layer}"]
            slopes = (sums > 0) if layer < len(layout.hidden) else 1
            layers.append((values, slopes))
            values = sums * slopes
        return logits + values, wide, pools, layers, read


def _entries(slot, batch, row, average=True):
    """The ids that a row has in a slot, each with its weight."""
    if slot.kind == "id":
        return [(int(batch.ids[row, slot.index]), 1.0)]
    if slot.kind == "number":
        return [(0, float(batch.numbers[row, slot.index]))]
    span = slice(*batch.spans[row, slot.index])
    weights = batch.item_weights[span].astype(float)
    return zip(batch.items[span].tolist(), weights / (weights.sum() if average and weights.any() else 1), strict=True)


def _is_hidden(noise, row, placed, id_):
    at = placed.row + id_
    return len(noise.rarity) and combine(noise.seeds[row], placed.column << 32 | at) / 2**64 < noise.rarity[at]
