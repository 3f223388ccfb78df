-- The questions of examples/product_analytics/analytics.toml, answered exactly. `events` is the Parquet file.
create view e as select
    "user".id as person, event, "timestamp"::timestamp as moment, "timestamp"::date as day,
    date_trunc('week', "timestamp"::date) as week, context.bot as bot,
    upper(context.geo.country) as country, lower(context.device.os) as platform, lower(context.channel) as channel,
    split_part(context.url, '?', 1) as page, regexp_replace(request.path, '/[0-9]+', '/:id') as endpoint,
    request.status as status, request.duration_ms as duration
from events;

-- Daily, weekly and monthly users. Each user's days are the bits of one number, which is several times faster than
-- joining every visit to the windows that hold it and counting distinct users.
create temp table visitors as
with finest as (
    select person, if(country in ('US', 'DE', 'BR'), country, '(other)') as country, platform,
           bit_or(1::bigint << (day - date '2025-03-03')) as days
    from e where not bot group by all)
select country, platform, bit_or(days) as days from finest group by person, cube(country, platform);
select last, country, platform,
       count_if(days & (1::bigint << last) <> 0) as daily,
       count_if(days & ((2::bigint << last) - (1::bigint << greatest(last - 6, 0))) <> 0) as weekly,
       count_if(days & ((2::bigint << last) - (1::bigint << greatest(last - 27, 0))) <> 0) as monthly
from visitors, range(35) windows(last) group by all;

-- The error rate, and crash-free users.
select day, count(*), avg((status >= 500)::int) from e where event = 'request' group by day;
select week, platform, count(*), avg(survived) from (
    select week, platform, min((event <> 'crash')::int) as survived
    from e where platform in ('ios', 'android') group by week, person, rollup(platform)
) group by week, platform;

-- The funnel. From each view, every step takes its next row. A user counts under their earliest longest chain.
create temp table steps as select person, week, platform, event, moment
from e where event in ('view_item', 'add_to_cart', 'checkout', 'purchase');
with chains as (
    select v.person, v.week, v.platform, v.moment, v.moment + interval 1 day as latest,
           case when p.moment <= latest then 4 when c.moment <= latest then 3 when a.moment <= latest then 2 else 1 end
           as reached
    from (from steps where event = 'view_item') v
    asof left join (from steps where event = 'add_to_cart') a
        on a.person = v.person and a.week = v.week and a.moment >= v.moment
    asof left join (from steps where event = 'checkout') c
        on c.person = v.person and c.week = v.week and c.moment >= a.moment
    asof left join (from steps where event = 'purchase') p
        on p.person = v.person and p.week = v.week and p.moment >= c.moment)
select week, platform, [count(*), count_if(reached > 1), count_if(reached > 2), count_if(reached > 3)] from (
    select week, max(reached) as reached, arg_min(platform, moment - to_days(7 * reached)) as platform
    from chains group by week, person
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
