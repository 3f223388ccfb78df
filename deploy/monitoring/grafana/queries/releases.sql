-- For a Grafana panel on a PostgreSQL data source, in the format "Time series": a line for each region, with its
-- 95% interval. The names are those that `stream-dp export` gives to deploy/telemetry.toml; put in your own table,
-- key field and statistic.
SELECT
  "end" AS "time",
  coalesce(region, 'all') AS metric,  -- a null key is a row of the metric's totals
  count,
  count_low,
  count_high
FROM telemetry_page_loads
WHERE $__timeFilter("end")
ORDER BY 1
