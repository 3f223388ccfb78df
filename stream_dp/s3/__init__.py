"""S3, for inputs, storage and exports alike.

pyarrow reads, writes and lists. botocore does the two things that pyarrow cannot: it asks any server for a bucket's
region, and deletes the versions of an object. `clients` sets both up in the same way, `erasing` deletes, and `faults`
tells what their errors mean.
"""
