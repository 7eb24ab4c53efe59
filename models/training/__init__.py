"""Training a model from labelled images. Only `trainer` and the modules that import it need the `train` extra."""
