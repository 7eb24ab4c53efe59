"""Trained models: the file format, the training code and the default model. This package uses no HTTP or database."""
