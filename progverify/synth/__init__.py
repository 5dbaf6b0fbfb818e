"""Counterexample-guided inductive synthesis (CEGIS) of policies. Nothing here is trusted."""
