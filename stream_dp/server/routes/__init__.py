"""Routes, one file for each thing that a caller comes for."""
