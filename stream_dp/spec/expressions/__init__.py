"""SQL expressions over one row, for `[fields]` and `where`.

`sql` parses text to a `tree` that can hold only the operations in `functions`, none of which sees another row, a file
or the clock. `types` gives every field a type from how it is used, and `compiler` flattens trees to the `program` that
`ingest.expressions` runs on columns. `tables` reads the expressions of a spec, and `mistakes` finds the likely ones.

Only `sql` imports the parser, and only a spec that has an expression imports `sql`.
"""
