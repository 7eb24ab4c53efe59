"""File input and output of the commands."""
