import pytest
from matplotlib.figure import Figure


@pytest.fixture
def saved_figures(monkeypatch):
    """The matplotlib figures that are saved during the test, in order."""
    figures = []
    original_savefig = Figure.savefig

    def record_figure(figure, *arguments, **options):
        figures.append(figure)
        original_savefig(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return figures
