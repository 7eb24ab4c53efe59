"""The search for faces to redact, which accepts many false positives in order to miss few faces."""
