"""The streaming engine: a loaded model, its streams and their decoders."""
