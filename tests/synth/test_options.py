"""The option models: their values, their error messages and their imports."""

import math
import subprocess
import sys

import pytest

from progverify import InputError
from progverify.learn.options import HprlOptions
from progverify.learn.pomp.options import PompOptions
from progverify.learn.propel.options import PropelPidOptions
from progverify.synth.plant.options import PlantSearchOptions


def test_parse_values_ignores_case_and_converts_text():
    options = PompOptions.parse_values({"Choices": "1e4", "TARGET": "−2.5", "sight": " World "})
    assert (options.choices, options.target, options.sight) == (10_000, -2.5, "world")
    assert type(options.choices) is int
    assert options.model_fields_set == {"choices", "target", "sight"}


def test_defaults_are_those_of_the_most_specific_model():
    assert (PompOptions().worlds, HprlOptions().worlds) == (6, 24)
    assert (PompOptions().islands, PlantSearchOptions().islands) == (8, 0)
    assert PropelPidOptions().steps == math.inf


@pytest.mark.parametrize(
    ("options_type", "values", "expected"),
    [
        (PlantSearchOptions, {"Islands": 0}, "`Islands` must be an integer from 2 to 1,024,"),
        (PlantSearchOptions, {"modes": None}, "must be an integer from 1 to 32, not `None`"),
        (PlantSearchOptions, {"modes": "inf"}, "must be an integer from 1 to 32, not `inf`"),
        (PlantSearchOptions, {"target": 10**400}, "`target` must be a number, not `1000"),
        (PlantSearchOptions, {"size": 8}, "there is no option `size` here"),
        (HprlOptions, {"elites": 0}, "must be a number from 0.001 to 1, not `0`"),
        (PropelPidOptions, {"form": "tree"}, "cannot be `tree`\nhint: it is one of pid"),
        (PompOptions, {"programs": " , "}, "there is no mode to choose among"),
        (PompOptions, {"table": 3}, "3 is not a policy or a file"),
    ],
)
def test_parse_values_names_the_invalid_option(options_type, values, expected):
    with pytest.raises(InputError) as raised:
        options_type.parse_values(values)
    assert expected in str(raised.value)


def test_parse_values_imports_neither_torch_nor_numba():
    code = (
        "import sys\n"
        "from progverify.api.methods import get_synthesis_method\n"
        "pomp_options = get_synthesis_method('pomp', True).options_type\n"
        "pomp_options.parse_values({'embedding': 'e', 'modes': 2})\n"
        "get_synthesis_method('propel', False).options_type.parse_values({'rate': 0.1})\n"
        "assert not {'numba', 'torch'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
