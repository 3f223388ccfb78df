-- Checks, then charges, then appends a list of releases: all or none. Nothing else writes a charge or a release.
local keys_taken = 0
local function key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

local ledger, stream, budget, charges, releases = key(), key(), key(), key(), key()
local refusal = doubt() or deposed(stream)
if refusal then return refusal end

local served, revision, sequence, whole = arg(), arg(), tonumber(arg()), tonumber(arg())
local counters = {'loss', 'delta', 'threshold'}
local offers, steps = {}, {}
for i = 1, tonumber(arg()) do
  offers[i] = {
    period = key(), by_window = key(), by_sequence = key(), metric = arg(), window = tonumber(arg()), account = arg(),
    period_index = arg(), cost = {arg(), arg(), arg()}, charge = arg(), release = arg(),
  }
end
for i = 1, tonumber(arg()) do
  steps[i] = {
    journal = key(), metric = arg(), period = arg(), was = arg(), head = arg(), number = arg(), entry = arg(),
    staged = cjson.decode(arg()),
  }
end

local function move_on(offer)
  if served == '1' and number(stream, 'next:' .. offer.metric) <= offer.window then
    redis.call('HSET', stream, 'next:' .. offer.metric, text(offer.window + 1))
  end
end

-- With part of the record gone, a window that was released could look new.
if number(stream, 'archived') + redis.call('XLEN', releases) ~= number(stream, 'sequence') then return {'damaged'} end
local offered = {}
for _, offer in ipairs(offers) do
  if redis.call('ZCARD', offer.by_window) ~= redis.call('ZCARD', offer.by_sequence) then return {'damaged'} end
  -- A window is released once. Whatever noise the caller drew for it is dropped.
  local stored = redis.call('ZRANGEBYSCORE', offer.by_window, text(offer.window), text(offer.window))[1]
  if stored then
    even_if_full()
    if #offers == 1 then move_on(offer) end
    return {'stored', stored}
  end
  if offer.release == '' then return {'absent'} end
  local name = offer.metric .. ' ' .. text(offer.window)
  if offered[name] then return {'twice'} end
  offered[name] = true
end

-- The releases state their sequence numbers and the spend up to each, which were read a moment ago.
if redis.call('HGET', budget, 'revision') ~= revision then return {'stale'} end
if number(stream, 'sequence') ~= sequence then return {'stale'} end
-- A release that builds on earlier ones is valid only on the state that it was computed from.
local head_was = {}
for _, step in ipairs(steps) do
  if (redis.call('HGET', step.journal, 'head') or '') ~= step.was then return {'deposed'} end
  -- A call that was held up on its way may come after its caller has given it up, and deleted its records.
  for _, field in ipairs(step.staged) do
    if redis.call('HEXISTS', step.journal, field) == 0 then return {'stale'} end
  end
  head_was[step.metric .. ' ' .. step.period] = step.was
end

-- What the list's earlier releases add to a field of a period.
local added = {}
local function fits(period, field, units, limit)
  local name = period .. ' ' .. field
  added[name] = (added[name] or 0) + units
  return units == 0 or number(period, field) + added[name] <= limit
end

-- Numbers are free only where the metric pays for a whole period at once, has paid, and goes on from its journal.
local function is_prepaid(offer)
  local terms = cjson.decode(redis.call('HGET', budget, 'terms:' .. offer.account) or '{}')
  local mode, earlier = terms.mode, terms.earlier or {}
  for i = #earlier, 1, -1 do
    if offer.window < earlier[i][1] then mode = earlier[i][3] end
  end
  local was = head_was[offer.metric .. ' ' .. offer.period_index]
  if (mode ~= 'allowance' and mode ~= 'cumulative') or not was then return false end
  if number(offer.period, 'loss:' .. offer.account) > 0 then return was ~= '' end
  return added[offer.period .. ' loss:' .. offer.account] > 0
end

-- A period's own figure overrides the budget's, which changes in the periods where a metric starts or has ended.
local function reserved_for(offer)
  local own = redis.call('HGET', offer.period, 'reserved:' .. offer.account)
  if own then return tonumber(own) end
  local units = number(budget, 'reserved:' .. offer.account)
  for _, change in ipairs(cjson.decode(redis.call('HGET', budget, 'reserved_later:' .. offer.account) or '[]')) do
    if tonumber(offer.period_index) >= change[1] then units = change[2] end
  end
  return units
end

for _, offer in ipairs(offers) do
  local period, account = offer.period, offer.account
  if number(budget, 'charges:' .. offer.period_index) ~= number(period, 'charges') then return {'damaged'} end
  local reserved = reserved_for(offer)
  for i, counter in ipairs(counters) do
    if not string.match(offer.cost[i], '^%d+$') then return {'overspent'} end
    local units = tonumber(offer.cost[i])
    if not fits(period, counter, units, whole) then return {'overspent'} end
    if not fits(period, counter .. ':' .. account, units, reserved) then return {'overspent'} end
  end
  local is_free = tonumber(offer.cost[1]) == 0 and cjson.decode(offer.charge).status ~= 'withheld'
  if is_free and not is_prepaid(offer) then return {'unpaid'} end
end

even_if_full()
for _, offer in ipairs(offers) do
  local period, account = offer.period, offer.account
  for i, counter in ipairs(counters) do
    redis.call('HINCRBY', period, counter, offer.cost[i])
    redis.call('HINCRBY', period, counter .. ':' .. account, offer.cost[i])
  end
  redis.call('HINCRBY', period, 'charges', 1)
  redis.call('HINCRBY', period, 'windows:' .. account, 1)
  if number(period, 'through:' .. account) <= offer.window then
    redis.call('HSET', period, 'through:' .. account, text(offer.window + 1))
  end
  redis.call('HINCRBY', budget, 'charges:' .. offer.period_index, 1)
  redis.call('XADD', charges, text(redis.call('HINCRBY', budget, 'revision', 1)) .. '-0', 'charge', offer.charge)

  -- Ids are sequence numbers: Redis's own would record how long the window took to compute.
  local own = text(redis.call('HINCRBY', stream, 'sequence', 1))
  redis.call('ZADD', offer.by_window, text(offer.window), own)
  redis.call('ZADD', offer.by_sequence, own, own)
  redis.call('XADD', releases, own .. '-0', 'release', offer.release)
  move_on(offer)
end
for _, step in ipairs(steps) do
  if step.head ~= '' then redis.call('HSET', step.journal, 'head', step.head) end
  if step.entry ~= '' then redis.call('HSET', step.journal, 'step:' .. step.number, step.entry) end
end
-- The keys that are left are journals whose period is over.
for i = keys_taken + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
return {'written', redis.call('HINCRBY', ledger, 'revision', #offers)}
