"""Face detection: correlation peaks, a cascade of pose estimators, and maximum-likelihood refinement."""
