"""The entry point of `python -m trillian_actors.cli`."""

from trillian_actors.cli import main

main()
