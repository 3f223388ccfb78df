"""The protocols of vendors' tracking clients, so that an app needs only another host and key.

Each vendor has one module that is a `Tracker`. It takes a request apart into an `Upload`, and words the replies so that
the vendor's clients retry what should be retried. `device_clock` corrects the upload's times, and its events then take
the same road as lines of JSON on `/events`. The routes are in `routes/trackers.py`.
"""
