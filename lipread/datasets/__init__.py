"""Manifests, corpus readers, noise mixing and scoring."""
