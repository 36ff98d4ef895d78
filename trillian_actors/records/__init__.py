"""The data types that are stored in MongoDB, sent between processes or read from configuration."""
