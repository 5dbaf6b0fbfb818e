from progverify.fuzz.reachability.compilation_law import check_compilation
from progverify.fuzz.reachability.tape_law import Operation, TapeCase


def test_generator_norms_are_identical_when_compiled():
    """With `** 2`, plain Python calls libm's `pow`, which misrounds one square in this case."""
    rows = [
        [
            -0.1942780823072894,
            0.1831604727447634,
            -0.005558804781262998,
            0.01,
            0.057329217677919576,
            -0.0045609699276500165,
            -0.07638775575212545,
            -0.040441334168331365,
        ],
        [
            -0.4586976491419859,
            0.5587625403801137,
            0.05003244561906389,
            0.0,
            -0.07914104821286783,
            0.02058601878428303,
            0.25531730082755083,
            0.15368572693634808,
        ],
        [0.0] * 8,
    ]
    operations = [
        Operation("lt", (1, 0)),
        Operation("const", numbers=(0.0,)),
        Operation("const", numbers=(1.0,)),
        Operation("ite", (3, 4, 5)),
    ]
    check_compilation(
        TapeCase(rows, operations, [0, 1, 6], protected_count=0, max_generators=2, max_forks=8)
    )
