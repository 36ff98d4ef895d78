"""The turn loop and the three engines. The model and the registry are injected; nothing here imports Ray."""
