"""Figures as people read them, in a terminal or a notebook. It works on a release's JSON, and computes nothing."""
