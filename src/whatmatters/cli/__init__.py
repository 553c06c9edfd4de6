"""The command. Nothing heavy is imported until there is work to do."""

from whatmatters.cli.command import main

__all__ = ["main"]
