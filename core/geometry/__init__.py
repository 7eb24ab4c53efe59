"""Face poses, image pyramids and patch extraction."""
