"""Imports a model as a controller, and exports a policy as C or Python, or a loop as PRISM."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from progverify.api.arguments import require_extra
from progverify.check.certificates.subject import build_subject
from progverify.errors import InputError, suggest_name
from progverify.files import require_output, require_suffix, write_atomically
from progverify.floating_point import use_default_mode
from progverify.importers.comparison import ImportedPolicy
from progverify.loading import Params, PolicyLike, SpecLike, as_spec, require_policy, resolve_policy
from progverify.outputs import CONTROLLER_FILE, EXPORT_TYPES, collect_input_paths
from progverify.syntax.statement_printer import unparse_tree
from progverify.typecheck.dispatch import build_problem

FilePath = str | PathLike[str]
# A Markov chain in the PRISM language, and its properties.
PRISM_FORMATS = ("prism", "props")


def _split_names(names: Sequence[Any] | None) -> list[Any] | None:
    if isinstance(names, str):
        return names.replace(",", " ").split()
    return None if names is None else list(names)


@use_default_mode()
def import_policy(
    model: Any,
    spec: SpecLike,
    output: FilePath | None = None,
    *,
    features: Sequence[str] | None = None,
    classes: Sequence[Any] | None = None,
    params: Params | None = None,
) -> ImportedPolicy:
    """Convert a model to a controller for a spec, and compare the two on sampled inputs.

    A model that is not fully supported, or that the controller does not match, raises `InputError`.

    - `model`: an ONNX model, a torch module, a stable-baselines3 model, a fitted scikit-learn
      estimator or pipeline, a dtControl tree, or the matrix K of u = -Kx. It may also be the path
      of an .onnx file, a .py file with a function, a dtControl tree or a matrix.
    - `output`: a .ctl file to write the controller to.
    - `features`: the name of the sensor for each of the model's inputs.
    - `classes`: the action's value for each of the model's classes.
    - `params`: values that override the spec's params, by name.
    """
    if (spec := as_spec(spec, params)).is_grid:
        raise InputError(
            f"{spec.name} is a grid world, but a model can only be imported as a controller"
        )
    if output is not None:
        require_suffix(Path(output), CONTROLLER_FILE)
        require_output(Path(output), CONTROLLER_FILE, collect_input_paths([model, spec]))
    from progverify.importers.dispatch import ONNX_SUFFIX, convert_model
    from progverify.importers.target import ImportTarget

    target = ImportTarget(spec, _split_names(features), _split_names(classes))
    if isinstance(model, str | PathLike):
        model = Path(model)
        if model.suffix.lower() == ONNX_SUFFIX:
            require_extra("onnx")
    policy = convert_model(model, target, str(output or "<imported>"))
    if output is not None:
        write_atomically(Path(output), unparse_tree(policy.tree))
    return policy


@use_default_mode()
def export(
    spec: SpecLike,
    policy: PolicyLike | None = None,
    *,
    to: str,
    output: FilePath | None = None,
    name: str = "policy",
    params: Params | None = None,
    property: str | None = None,
) -> str:
    """Return a policy as one C or Python file with no dependencies, or a finite loop as PRISM.

    - `policy`: defaults to the spec's own.
    - `to`: the language: "c", "python", "prism" for a Markov chain, or "props" for its properties.
    - `output`: a file to write the text to.
    - `name`: the prefix of the public identifiers in C.
    - `params`: values that override the spec's params, by name.
    - `property`: for PRISM, the one property or query to export.
    """
    from progverify.codegen.dialects import DIALECTS

    languages = [*DIALECTS, *PRISM_FORMATS]
    if (language := to.lower()) not in languages:
        raise InputError(f"there is no language `{to}`", hint=suggest_name(to, languages))
    if property is not None and language not in PRISM_FORMATS:
        raise InputError(f"a property can be selected only for PRISM, not for `{to}`")
    spec = as_spec(spec, params)
    # A plant with no action is a closed loop by itself.
    policy = (resolve_policy if language in PRISM_FORMATS else require_policy)(spec, policy)
    problem = build_problem(spec, policy)
    if output is not None:
        require_output(Path(output), EXPORT_TYPES[language], collect_input_paths([spec, policy]))
    subject = build_subject(spec, policy)
    if language in PRISM_FORMATS:
        from progverify.codegen.prism.export import build_prism_model, format_prism_file

        text = format_prism_file(build_prism_model(problem, property), subject, language == "props")
    else:
        from progverify.codegen.export import generate_source
        from progverify.codegen.reference_vectors import generate_reference_vectors

        vectors = generate_reference_vectors(problem)
        text = generate_source(problem, subject, language, vectors, name)
    if output is not None:
        write_atomically(Path(output), text)
    return text
