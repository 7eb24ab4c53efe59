"""The HTTP client: `facespace.Client`, and the connection that it shares with the CLI. It does not import Numba."""
