import inspect
import sys
import textwrap


def mutate_function(function, original, mutated):
    """Return `function`, defined again with its one fragment `original` replaced by `mutated`."""
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(original) == 1
    namespace = {}
    exec(source.replace(original, mutated), vars(sys.modules[function.__module__]), namespace)
    return namespace[function.__name__]
