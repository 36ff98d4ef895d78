"""Creating, controlling and deleting Trillians."""
