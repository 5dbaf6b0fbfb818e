"""The public names of the package, which are imported on first access."""

import inspect

import pytest

import progverify


@pytest.mark.parametrize("name", progverify.__all__)
def test_public_name_resolves_and_is_listed_by_dir(name):
    value = getattr(progverify, name)
    assert name in dir(progverify)
    if inspect.isfunction(value):
        assert value.__name__ == name
        # Raises NameError if an annotation needs a name that only a type checker imports.
        assert inspect.signature(value).return_annotation is not inspect.Signature.empty


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'prove_all'"):
        _ = progverify.prove_all
