"""The subcommands, with one module per group of related commands."""
