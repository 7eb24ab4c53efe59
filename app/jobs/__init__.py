"""Background jobs (retraining, re-encoding and imports), each of which runs in a subprocess."""
