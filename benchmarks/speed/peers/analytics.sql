-- The questions of examples/product_analytics/analytics.toml, answered exactly. `events` is the Parquet file.
create view e as select
    "user".id as person, event, "timestamp"::timestamp as moment, "timestamp"::date as day,
    date_trunc('week', "timestamp"::date) as week, context.bot as bot,
    upper(context.geo.country) as country, lower(context.device.os) as platform, lower(context.channel) as channel,
    split_part(context.url, '?', 1) as page, regexp_replace(request.path, '/[0-9]+', '/:id') as endpoint,
    request.status as status, request.duration_ms as duration
from events;

-- Daily, weekly and monthly users.
create temp table visits as select distinct
    person, day, if(country in ('US', 'DE', 'BR'), country, '(other)') as country, platform
from e where not bot;
select day, country, platform, count(distinct person) from visits group by day, cube(country, platform);
select last, country, platform, count(distinct person)
from visits join (select distinct day as last from visits) on day between last - 6 and last
group by last, cube(country, platform);
select last, country, platform, count(distinct person)
from visits join (select distinct day as last from visits) on day between last - 27 and last
group by last, cube(country, platform);

-- The error rate, and crash-free users.
select day, count(*), avg((status >= 500)::int) from e where event = 'request' group by day;
select week, platform, count(*), avg(survived) from (
    select week, platform, min((event <> 'crash')::int) as survived
    from e where platform in ('ios', 'android') group by week, person, rollup(platform)
) group by week, platform;

-- The funnel. Each step takes the latest start among the chains that reach it.
create temp table steps as select person, week, platform, event, moment
from e where event in ('view_item', 'add_to_cart', 'checkout', 'purchase');
with
    first as (select person, week, platform, moment, moment as began from steps where event = 'view_item'),
    second as (
        select person, week, first.platform, s.moment, began
        from (from steps where event = 'add_to_cart') s asof join first using (person, week, moment)
        where s.moment <= began + interval 1 day),
    third as (
        select person, week, second.platform, s.moment, began
        from (from steps where event = 'checkout') s asof join second using (person, week, moment)
        where s.moment <= began + interval 1 day),
    fourth as (
        select person, week, third.platform, s.moment, began
        from (from steps where event = 'purchase') s asof join third using (person, week, moment)
        where s.moment <= began + interval 1 day),
    reached as (
        select *, 1 as step from first union all select *, 2 from second
        union all select *, 3 from third union all select *, 4 from fourth)
select week, platform, step, count(*) from (
    select week, arg_max(platform, step) as platform, max(step) as step from reached group by week, person
) group by all;

-- Retention, top pages and latency.
with entries as (
    select person, min(week) as entered, arg_min(channel, moment) as channel
    from e where event = 'signup' group by person)
select week, channel, least(date_diff('week', entered, week), 5) as age, count(*)
from (select distinct person, week from e) join entries using (person) where week >= entered group by all;
select week, country, page, count(distinct person)
from e where event = 'page_view' and country in ('US', 'DE', 'BR') group by all having count(distinct person) > 20;
select week, endpoint, quantile_cont(duration, [0.5, 0.95]) from e where endpoint is not null group by all;
