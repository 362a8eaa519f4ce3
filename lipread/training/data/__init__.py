"""Training data: preprocessing, alignment, caching, splits, datasets and samplers."""
