"""`widedeep promote`."""

from typing import Annotated, Any

from cyclopts import Parameter

from widedeep import release
from widedeep.cli.display import show, table
from widedeep.cli.flags import AsJson, with_flags
from widedeep.messages import printable
from widedeep.release.margins import Margins


@with_flags(Margins)
def promote(
    new: Annotated[str, Parameter(help="The new model file.")],
    live: Annotated[str, Parameter(help="The file that is being served. It need not exist yet.")],
    /,
    *,
    data: Annotated[
        list[str] | None, Parameter(consume_multiple=True, help="Labelled rows that NEW has not seen.")
    ] = None,
    dry_run: Annotated[bool, Parameter(negative=(), help="Give the verdict, and replace nothing.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> int:
    """Put NEW in the place of LIVE, if it passes a dry run and is shown to be no worse. Exit with 1 if it fails.

    For example:

        widedeep promote new.wd live.wd --data holdout.parquet
        mv live.previous.wd live.wd    # to roll back
    """
    verdict = release.promote(new, live, data or None, dry_run=dry_run, **options)
    if as_json:
        comparisons = [each._asdict() | {"verdict": each.verdict} for each in verdict.comparisons]
        previous = verdict.previous and str(verdict.previous)
        show(verdict._asdict() | {"comparisons": comparisons, "previous": previous}, as_json)
    else:
        _print_verdict(verdict, live)
    return int(not verdict.passed)


def _print_verdict(verdict: "release.Verdict", live: str) -> None:
    if verdict.comparisons:
        head = ["measure", "new", "live", "worse by", "at most", "margin", "verdict"]
        print(*table([head, *([*each, each.verdict] for each in verdict.comparisons)]), "", sep="\n")
    lines = ["PASS" if verdict.passed else "FAIL", *verdict.reasons]
    if verdict.latency_ms is not None:
        lines.append(f"A request took {verdict.latency_ms:.3g} ms in the dry run.")
    lines.append(f"{live} is now the new model." if verdict.replaced else f"{live} is untouched.")
    if verdict.previous:
        lines.append(f"To roll back, move {verdict.previous} to {live}.")
    print(*map(printable, lines), sep="\n")
