"""One self-contained HTML page about a model and its quality on some rows."""

from widedeep.report.page import write_report

__all__ = ["write_report"]
