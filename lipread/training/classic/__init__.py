"""Training of the DTW and GMM-HMM recognizers, without torch."""
