"""What is carried from window to window through a period. All of it is as secret as the events.

Each kind changes only by applying a record, so the records in order give the state back.
"""
