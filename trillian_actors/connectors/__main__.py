"""The entry point of the connector process."""

from trillian_actors.connectors.service import main

main()
