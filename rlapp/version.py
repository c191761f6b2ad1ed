"""The version, where any module can import it without a cycle."""

__version__ = "0.1.0"
