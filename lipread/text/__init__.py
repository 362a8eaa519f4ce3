"""Text normalization, pronunciations, HMM units and viseme sets."""
