"""`widedeep recommend`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import ModelFile, TableFile, split_names
from widedeep.errors import WideDeepError
from widedeep.messages import say

Items = Annotated[list[str] | None, Parameter(metavar="A,B")]


def recommend(
    model: ModelFile,
    /,
    *,
    users: Annotated[
        list[str] | None, Parameter(name="--for", metavar="A,B", help="The users. Default: all users.")
    ] = None,
    k: Annotated[int, Parameter(name=["-k", "--k"], help="How many items for each user. Default: 10.")] = 10,
    history: Annotated[Items, Parameter(help="Items, oldest first, in place of the stored history.")] = None,
    context: Annotated[list[str] | None, Parameter(metavar="NAME=VALUE", help="A fact about the request.")] = None,
    candidates: Annotated[Items, Parameter(help="Items to rank, in place of the short list.")] = None,
    allow: Annotated[Items, Parameter(help="Return only these items.")] = None,
    deny: Annotated[Items, Parameter(help="Never return these items.")] = None,
    seen: Annotated[bool, Parameter(negative=(), help="Also return items that the user has had.")] = False,
    keep: Annotated[Items, Parameter(help="Columns of the item table to add, such as a title.")] = None,
    output: TableFile = None,
) -> None:
    """List the best items for users.

    For example:

        widedeep recommend shop.wd --for c1 --for c2 -k 5 --keep title
        widedeep recommend shop.wd --history p7,p9 --context country=FR
        widedeep recommend shop.wd -k 20 -o everyone.parquet
    """
    import polars as pl

    from widedeep.cli.scores import checked_output, write_scores

    output = checked_output(output, [Path(model)])
    pairs = [text.partition("=") for text in context or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise WideDeepError("--context takes NAME=VALUE. Repeat it for each column.")
    lists = {"history": history, "candidates": candidates, "allow": allow, "deny": deny, "keep": keep}
    keywords: dict = {name: split_names(texts) for name, texts in lists.items() if texts is not None}
    keywords |= {"context": {name: value for name, _, value in pairs}, "seen": seen}
    loaded, users = wd.load(model), users and split_names(users)
    if loaded.options.user and loaded.options.item:
        _name_unknown(loaded, "user", users if history is None else None, "answered as new users")
        _name_unknown(loaded, "item", keywords.get("history"), "of no use as history")
    write_scores(loaded, loaded.recommend_frames(users, k, **keywords), pl.col("score"), output, loaded.mode)


def _name_unknown(model: Any, role: Literal["user", "item"], ids: list[str] | None, outcome: str) -> None:
    from widedeep.recommend.known import unknown_ids

    if ids and (unknown := unknown_ids(model, role, ids)):
        say(f"Not in the model's log, so {outcome}: {', '.join(map(repr, unknown[:10]))}.")
