"""The command-line interface: commands, their options and settings, and terminal output."""
