"""Fitting of the decoder and verification settings on held-out speakers."""
