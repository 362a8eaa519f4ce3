"""Constants, result types, errors, file handling and the archive format."""
