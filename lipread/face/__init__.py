"""The face front end: detection, landmarks, tracking and mouth cropping."""
