"""Minimises a sum of tables over discrete variables. It knows nothing of tensors."""

from assay.parallel.solve.problem import Problem, Solution
from assay.parallel.solve.solving import Effort, solve

__all__ = ["Effort", "Problem", "Solution", "solve"]
