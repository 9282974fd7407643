"""The commands, grouped by subject. Each module has a Typer `app`.

Heavy imports stay inside functions, so that --help is fast. Typer derives a flag from its parameter's name unless the
Option names it, so renaming such a parameter changes the interface.
"""
