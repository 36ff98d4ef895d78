"""The bundled Natures. Like any other Nature, they are discovered through entry points."""
