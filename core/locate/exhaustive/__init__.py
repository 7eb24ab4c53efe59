"""The exhaustive likelihood search of the thesis, an alternative to the filter bank."""
