"""The inputs and computations of the thesis's examples, which the tests assert on and the benchmarks plot."""
