"""Face recognition: embedders, templates, match thresholds and gallery search."""
