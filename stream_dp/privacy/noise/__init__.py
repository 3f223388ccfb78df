"""The way out of the core. `Noiser` adds exact integer noise (`sampler`) to totals and makes a `NoisyRelease`.

Whatever is computed from a `NoisyRelease` is post-processing, and costs nothing.
"""
