"""Bytes and tables to column batches."""
