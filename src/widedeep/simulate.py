"""A simulated app store, after the setting of Cheng et al. 2016: smooth tastes, plus a few exceptions to them.

Users and apps are points in a small space of tastes, and a user tends to install what lies near. An exception rule
overrules taste: whoever has one app installs another far more often. No row comes from a real person.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from widedeep.batch import Doubles, Indices


class Rule(NamedTuple):
    """Users who have `installed` install `app` at `rate`. Everyone else installs it at `USUAL_RATE`."""

    installed: str
    app: str
    rate: float


USUAL_RATE = 0.01
RULES = (
    Rule("netflix", "pandora", 0.10),
    Rule("chess", "metronome", 0.25),
    Rule("hiking", "stargazer", 0.30),
    Rule("recipes", "timer", 0.35),
    Rule("flights", "phrasebook", 0.40),
    Rule("banking", "receipts", 0.45),
)
_TASTES = 2
_INSTALLED = 8  # apps on each user's phone
_PAIRS_AT_ONCE = 200_000
_RULE_OWNERS = 0.15  # the share of users who have each rule's first app, whatever their taste
_RULE_EXPOSURE = 12  # how many times as often as other apps a rule's second app is shown
_DEVICES = ("phone", "tablet", "laptop")
_GENRES = ("games", "video", "music", "social", "travel", "health", "news", "tools")


class AppStore:
    """A population of users and a catalogue of apps. The same arguments give the same store and the same logs."""

    def __init__(self, users: int = 20_000, apps: int = 1000, seed: int = 0) -> None:
        random = np.random.default_rng([seed, 0])
        self._seed = seed
        named = [rule.installed for rule in RULES] + [rule.app for rule in RULES]
        self.apps = pl.Series("app", named + [f"app{number}" for number in range(len(named), apps)])
        self.users = pl.Series("user", [f"u{number}" for number in range(users)])
        self._tastes = _directions(random, users)
        self._styles = _directions(random, apps)
        self._genres = pl.Series(_GENRES).gather((self._styles @ _directions(random, len(_GENRES)).T).argmax(1))
        self._appeal = random.normal(0, 0.3, apps)
        self._devices = random.integers(len(_DEVICES), size=users)

        parts = np.array_split(self._tastes, -(-users * apps // _PAIRS_AT_ONCE))
        self._installed = np.concatenate([self._phones(tastes, random) for tastes in parts])

    def log(self, rows: int, day: int = 0) -> pl.DataFrame:
        """A day's impressions: user, installed (a list), device, app, genre, hour and label (1 for an install)."""
        random = np.random.default_rng([self._seed, 1, day])
        exposure = np.ones(len(self.apps))
        exposure[len(RULES) : 2 * len(RULES)] = _RULE_EXPOSURE
        users = random.integers(len(self.users), size=rows)
        apps = random.choice(len(self.apps), rows, p=exposure / exposure.sum())
        while len(owned := np.flatnonzero(self._has(users, apps))):
            apps[owned] = random.integers(len(self.apps), size=len(owned))
        hours = random.integers(24, size=rows)
        labels = random.random(rows) < self._chances(users, apps, hours)
        return self._frame(users, apps, hours).with_columns(label=labels.astype(np.int8))

    def candidates(self, users: int) -> pl.DataFrame:
        """The first users, each with every app that they lack, at noon."""
        each_user, each_app = np.divmod(np.arange(users * len(self.apps)), len(self.apps))
        new = ~self._has(each_user, each_app)
        return self._frame(each_user[new], each_app[new], np.full(new.sum(), 12))

    def _phones(self, tastes: Doubles, random: np.random.Generator) -> Indices:
        """Each app comes after a wait that liking shortens. The first few are a softmax's draws without repeats."""
        waits = random.standard_exponential((len(tastes), len(self.apps)), np.float32)
        waits *= np.exp((-5 * tastes @ self._styles.T).astype(np.float32))
        waits[:, : 2 * len(RULES)] = np.inf
        waits[:, : len(RULES)][random.random((len(tastes), len(RULES))) < _RULE_OWNERS] = -1
        return np.sort(np.argpartition(waits, _INSTALLED)[:, :_INSTALLED])

    def _has(self, users: Indices, apps: Indices) -> np.ndarray:
        return np.asarray((self._installed[users] == apps[:, None]).any(1))

    def _chances(self, users: Indices, apps: Indices, hours: Indices) -> Doubles:
        affinity = (self._tastes[users] * self._styles[apps]).sum(1)
        logits = -2.8 + 3 * affinity + self._appeal[apps] + 0.3 * (hours >= 18) - 0.2 * self._devices[users]
        chances = 1 / (1 + np.exp(-logits))
        for number, rule in enumerate(RULES):
            shown = np.flatnonzero(apps == len(RULES) + number)
            chances[shown] = np.where(self._has(users[shown], np.full(len(shown), number)), rule.rate, USUAL_RATE)
        return chances

    def _frame(self, users: Indices, apps: Indices, hours: Indices) -> pl.DataFrame:
        installed = self.apps.gather(self._installed.ravel()).reshape(self._installed.shape).arr.to_list()
        profiles = pl.DataFrame(
            {"user": self.users, "installed": installed, "device": pl.Series(_DEVICES).gather(self._devices)}
        )
        return profiles[users].with_columns(
            app=self.apps[apps], genre=self._genres[apps], hour=hours.astype(np.float64)
        )


def follows(rule: Rule) -> pl.Expr:
    """Whether the rule sets a row's chance."""
    return pl.col("installed").list.contains(rule.installed) & (pl.col("app") == rule.app)


def _directions(random: np.random.Generator, count: int) -> Doubles:
    """Unit vectors, denser on one side: some tastes are mainstream."""
    points = random.normal(0.35, 1, (count, _TASTES))
    return points / np.linalg.norm(points, axis=1, keepdims=True)
