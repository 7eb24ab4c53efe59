"""The Python library, the service and the command line. docs/architecture.md describes the packages."""
