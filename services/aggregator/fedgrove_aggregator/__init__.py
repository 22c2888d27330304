"""Stateless workers: a closed lane in, a result or a refusal out."""
