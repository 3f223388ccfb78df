"""What a cell means as a user, key, number, time or vector.

Each kind has one reference reading of a single cell. Its columnar reading may decline any cell, and must
agree with the reference on the rest. So the types of the other cells in a column change only the speed.
"""
