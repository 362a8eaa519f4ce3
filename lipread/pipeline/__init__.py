"""Pipeline files: their steps, their runner and its journal."""
