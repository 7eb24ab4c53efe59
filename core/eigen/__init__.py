"""Eigenfaces, per-cluster eigenfaces and the compact face codec."""
