"""What can be worked out from releases and specs alone. It never sees exact totals, so none of it costs budget.

`release_fields` writes noisy parts as a release's JSON and reads them back. `statistics` derives values and
intervals from those parts, and `rollup` adds releases up. `estimates` guesses the true values behind them.
`plan` says what a spec will give before any data.
"""
