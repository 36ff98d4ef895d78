"""The dependencies that sandboxed commands see: the user's own, a setup command's, and installed packages."""
