"""Correlation filter design with synthetic discriminant functions (SDFs)."""
