"""Plots, video overlays and HTML reports."""
