"""Lets a notebook display results, without the result types depending on their rendering."""

from collections.abc import Callable
from typing import Any, ClassVar


class NotebookDisplay:
    """A mixin. The package's `__init__` supplies `render_html`."""

    render_html: ClassVar[Callable[[Any], str]]

    def _repr_html_(self) -> str:
        return NotebookDisplay.render_html(self)
