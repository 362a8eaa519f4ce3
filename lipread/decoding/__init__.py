"""Decoding graphs and the search algorithms that run on them."""
