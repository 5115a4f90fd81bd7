"""`widedeep recommend`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import widedeep as wd
from widedeep.cli.flags import ModelFile, file_or_stdout, split_names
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
    output: Annotated[Path | None, Parameter(alias="-o", help="A CSV or Parquet file. Default: CSV on stdout.")] = None,
) -> None:
    """List the best items for users.

    For example:

        widedeep recommend shop.wd --for c1 --for c2 -k 5 --keep title
        widedeep recommend shop.wd --history p7,p9 --context country=FR
        widedeep recommend shop.wd -k 20 -o everyone.parquet
    """
    from widedeep.data.output import check_output, write_frames
    from widedeep.recommend.ids import listed
    from widedeep.recommend.labelled import frames_with

    if output := file_or_stdout(output):
        check_output(output, [Path(model)], "table")
    pairs = [text.partition("=") for text in context or ()]
    if not all(name and sign for name, sign, _ in pairs):
        raise WideDeepError("--context takes NAME=VALUE. Repeat it for each column.")
    lists = {"history": history, "candidates": candidates, "allow": allow, "deny": deny, "keep": keep}
    keywords: dict = {name: split_names(texts) for name, texts in lists.items() if texts is not None}
    keywords |= {"context": {name: value for name, _, value in pairs}, "seen": seen}
    loaded, users = wd.load(model), users and split_names(users)
    if isinstance(loaded, wd.Recommender):
        if users and history is None:
            numbers = loaded.pipeline.records.users.numbers(listed(users, "users"))
            if unknown := [user for user, number in zip(users, numbers, strict=True) if not number]:
                say(f"Not in the model's log, so answered as new users: {', '.join(map(repr, unknown[:10]))}.")
        frames = loaded.recommend_frames(users, k, **keywords)
    else:
        frames = frames_with(loaded, users, k, **keywords)
    write_frames(frames, output, mode=loaded.mode)
