"""The model file and its networks: encoders, fusion, speaker adaptation and GMM-HMMs."""
