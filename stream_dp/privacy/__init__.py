"""Calibration, composition and samplers. No I/O, and no knowledge of events."""
