"""The image operations that the routes, the CLI and the Python API share. See docs/python.md for the public API."""
