"""Training of the matcher: its network, its eigenvectors and its thresholds."""
