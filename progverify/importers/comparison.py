"""The result of an import: a policy, and how it compares with the original model."""

from dataclasses import dataclass

from progverify.typecheck.loading import Policy


@dataclass(frozen=True)
class Comparison:
    """The difference between an imported controller and the original model on sampled inputs.

    - `reference`: what computed the original's outputs.
    - `sample_count`: the number of inputs that were compared.
    - `max_difference`: the largest absolute difference in a numeric action, or None if there is
      no numeric action or no sample.
    - `tie_mismatch_count`: the number of inputs for which the two select different classes,
      because the scores are equal to within the original's rounding error.
    """

    reference: str
    sample_count: int
    max_difference: float | None
    tie_mismatch_count: int

    def __str__(self) -> str:
        if not self.sample_count:
            return f"not compared: no sampled input has a result in {self.reference}"
        findings = []
        if self.max_difference is not None:
            findings.append(f"the largest difference is {self.max_difference:.3g}")
        if self.tie_mismatch_count:
            findings.append(
                f"the class differs on {self.tie_mismatch_count:,} of them, "
                "where scores tie to within the original's rounding error"
            )
        summary = "; ".join(findings) or "every action is the same"
        return f"compared on {self.sample_count:,} sampled inputs with {self.reference}: {summary}"


@dataclass(frozen=True)
class ImportedPolicy(Policy):
    """A `Policy` with the `comparison` that `import_policy` made with the original model."""

    comparison: Comparison
