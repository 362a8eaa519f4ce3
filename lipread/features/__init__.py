"""Feature extraction: mouth appearance, optical flow, eigenmotions and spectra."""
