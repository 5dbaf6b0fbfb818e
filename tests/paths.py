"""The directories that tests read."""

from pathlib import Path

ROOT_DIRECTORY = Path(__file__).parent.parent
DATA_DIRECTORY = ROOT_DIRECTORY / "tests" / "data"
