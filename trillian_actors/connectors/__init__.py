"""Triggers, webhooks and notification channels. They run in one process per node, which does not import Ray."""
