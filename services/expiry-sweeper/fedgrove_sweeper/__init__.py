"""Enforces expiry and deadlines, and clears up after crashes."""
