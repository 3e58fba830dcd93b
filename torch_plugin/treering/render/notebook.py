"""Shows a report inline in a notebook, and in the terminal anywhere else."""

import sys
from typing import Any, cast

from treering.render import ranks, terminal
from treering.reports.schema import Report


def _notebook() -> Any:
    """IPython's shell, if it runs in a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    return shell if hasattr(shell, "kernel") else None


class _DisplayableReport(dict[str, Any]):
    """A report that IPython shows as a page, and only once if it is also the cell's value."""

    _shown_in_cell: int | None = None

    def _repr_html_(self) -> str | None:
        try:
            from treering.render import html
        except ImportError:
            return None
        return html.fragment(ranks.compare({"report": cast(Report, self)}))

    def _ipython_display_(self) -> None:
        shell = _notebook()
        if shell is None or shell.execution_count == self._shown_in_cell:
            return
        self._shown_in_cell = shell.execution_count
        forms = {
            "text/plain": terminal.as_text(cast(Report, self)),
            "text/html": self._repr_html_(),
        }
        shell.display_pub.publish({kind: form for kind, form in forms.items() if form})


def show(report: Report) -> Report:
    """Displays the report, and returns an equal one that a notebook can display again."""
    displayable = _DisplayableReport(report)
    if _notebook() is None:
        terminal.print_report(report)
    else:
        displayable._ipython_display_()
    return cast(Report, displayable)
