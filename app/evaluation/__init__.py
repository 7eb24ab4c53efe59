"""Accuracy metrics against ground-truth labels, for `facespace evaluate`, the tests and the benchmarks."""
