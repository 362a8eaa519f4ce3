"""Whole-face analysis: detection, identification, averaging and motion."""
