"""The domain logic, one module or package per feature. Tools, commands and the client all call it."""
