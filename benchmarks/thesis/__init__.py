"""The thesis's experiments, run on the product code.

Each experiment module defines `run_experiment(data_directory, output_directory)`.
"""
