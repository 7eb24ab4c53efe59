"""Mouth corners, eye and mouth openness, and the 98 dense landmarks."""
