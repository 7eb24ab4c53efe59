"""Numerical code: functions take arrays and return values. This package uses no HTTP, settings or file I/O."""
