"""Decoding files and live sources to timestamped frames and samples, and encoding outputs."""
