"""The Ray actors, the reconcile loop and the Ray driver. No other package imports Ray."""
