"""The gallery operations, and the per-worker caches of models and templates."""
