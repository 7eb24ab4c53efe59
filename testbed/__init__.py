"""Infrastructure and inputs that the tests and the benchmarks share, so that neither imports the other."""
