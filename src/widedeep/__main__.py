"""`python -m widedeep` is the `widedeep` command."""

import sys

from widedeep.cli import main

if __name__ == "__main__":
    sys.exit(main())
