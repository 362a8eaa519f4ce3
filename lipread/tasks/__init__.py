"""The public operations on files: transcribe, verify, align, enroll, enhance and others."""
