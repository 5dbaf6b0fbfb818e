import pytest

from progverify.importers import sampling


@pytest.fixture(autouse=True)
def reduce_sample_count(monkeypatch):
    """The tests compare each import with its original themselves, so its own check can be short."""
    monkeypatch.setattr(sampling, "MAX_SAMPLE_COUNT", 30)
