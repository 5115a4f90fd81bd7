"""The command line. A command is a module of this package with a function of the same name, loaded when it is run."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Literal

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from widedeep.errors import WideDeepError
from widedeep.messages import printable

COMMANDS = {
    "demo": "See what the wide and deep parts are for, on a simulated app store.",
    "train": "Learn a model from labelled rows, or a recommender from a log.",
    "predict": "Score rows.",
    "evaluate": "Measure a model on labelled rows.",
    "inspect": "Show what a model file holds.",
    "recommend": "List the best items for users.",
    "report": "Write an HTML page on what a model learned and how good it is.",
    "promote": "Put a new model in the live one's place, if it passes the checks.",
    "serve": "Answer requests over HTTP, and follow the model file.",
    "export": "Write a model as an ONNX graph.",
}
_OVERVIEW = """Wide & Deep learning: from a raw log to a ranker.

For example:

    widedeep demo
    widedeep train clicks.csv --label clicked -o model.wd
    widedeep predict model.wd new.csv --keep id
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake, and 128 plus a signal's number as shells do."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # the process is ours
        gc.set_threshold(100_000)  # importing and compiling make millions of objects, and next to no garbage
        arguments = sys.argv[1:]
    try:
        status = _build_app(arguments[0] if arguments else None)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's flush at exit would fail again
        return 141
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except (WideDeepError, CycloptsError, OSError) as error:
        lines = (_usage_error(error) if isinstance(error, CycloptsError) else str(error)).split("\n")
        print("Error:", "\n".join(map(printable, lines)), file=sys.stderr)
        return 2
    return status or 0


def _usage_error(error: CycloptsError) -> str:
    """Cyclopts says that a flag which was never given "requires an argument", and speaks of tokens."""
    message = str(error)
    if isinstance(error, MissingArgumentError) and error.argument and not error.keyword:
        names, about = error.argument.names, error.argument.parameter.help
        message = f"{' or '.join(names) if names else error.argument.name} is missing. {about or ''}".strip()
    elif isinstance(error, UnusedCliTokensError) and error.unused_tokens:
        message = f"{error.unused_tokens[0]!r} is one argument too many. It may need a flag before it."
    return f"{message}\nAdd --help for usage."


def _build_app(chosen: str | None) -> App:
    app = App(
        name="widedeep",
        help=_OVERVIEW,
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative_iterable=(), json_list=False, show_default=False),
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(COMMANDS.items()):
        # The summary lists a command without loading it. The chosen one's help page is its docstring.
        app.command(f"widedeep.cli.{name}:{name}", name=name, help=None if name == chosen else summary, sort_key=place)

    @app.command(sort_key=len(COMMANDS))
    def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
        """Print the script that completes commands and flags in a shell.

        For example:

            source <(widedeep completion bash)
        """
        print(app.generate_completion(shell=shell))

    return app


def _version() -> str:
    from importlib.metadata import version

    return version("widedeep")
