"""The cascade-fusion command: one module for each subcommand."""
