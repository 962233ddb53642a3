"""What lies between the public functions and the extension; see docs/architecture.md."""
