"""Object-based set similarity (OSS)."""
