"""Stateless workers that turn a closed lane into a result or a refusal."""
