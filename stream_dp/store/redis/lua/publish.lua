-- Checks, then charges, then appends one release. Nothing else writes a charge or a release.
-- Any keys after these are journals whose period is over.
local ledger, stream, budget, period, charges, releases, by_window, by_sequence, journal = unpack(KEYS)
local refusal = doubt() or deposed(stream)
if refusal then return refusal end

local metric, window, account, period_index, served = arg(), arg(), arg(), arg(), arg()
local revision, sequence, whole = arg(), arg(), tonumber(arg())
local counters = {'loss', 'delta', 'threshold'}
local cost = {arg(), arg(), arg()}
local charge, release = arg(), arg()
local head_was, head, step, step_entry = arg(), arg(), arg(), arg()

local function move_on()
  if served == '1' and number(stream, 'next:' .. metric) <= tonumber(window) then
    redis.call('HSET', stream, 'next:' .. metric, text(tonumber(window) + 1))
  end
end

-- With part of the record gone, a window that was released could look new.
if number(stream, 'archived') + redis.call('XLEN', releases) ~= number(stream, 'sequence') then return {'damaged'} end
if redis.call('ZCARD', by_window) ~= redis.call('ZCARD', by_sequence) then return {'damaged'} end

-- A window is released once. Whatever noise the caller drew for it is dropped.
local stored = redis.call('ZRANGEBYSCORE', by_window, window, window)[1]
if stored then
  even_if_full()
  move_on()
  return {'stored', stored}
end
if release == '' then return {'absent'} end

-- The release states its sequence number and the spend up to it, which were read a moment ago.
if redis.call('HGET', budget, 'revision') ~= revision then return {'stale'} end
if number(stream, 'sequence') + 1 ~= tonumber(sequence) then return {'stale'} end
if number(budget, 'charges:' .. period_index) ~= number(period, 'charges') then return {'damaged'} end
-- A release that builds on earlier ones is valid only on the state that it was computed from.
if step_entry ~= '' and (redis.call('HGET', journal, 'head') or '') ~= head_was then return {'deposed'} end

local reserved = tonumber(
  redis.call('HGET', period, 'reserved:' .. account) or redis.call('HGET', budget, 'reserved:' .. account) or '0')
for i, counter in ipairs(counters) do
  if not string.match(cost[i], '^%d+$') then return {'overspent'} end
  local units = tonumber(cost[i])
  if units > 0 and number(period, counter) + units > whole then return {'overspent'} end
  if units > 0 and number(period, counter .. ':' .. account) + units > reserved then return {'overspent'} end
end

-- Numbers are free only where the metric pays for a whole period at once, has paid, and goes on from its journal.
if tonumber(cost[1]) == 0 and cjson.decode(charge).status ~= 'withheld' then
  local terms = cjson.decode(redis.call('HGET', budget, 'terms:' .. account) or '{}')
  local mode, earlier = terms.mode, terms.earlier or {}
  for i = #earlier, 1, -1 do
    if tonumber(window) < earlier[i][1] then mode = earlier[i][3] end
  end
  local prepaid = (mode == 'allowance' or mode == 'cumulative') and number(period, 'loss:' .. account) > 0
  if not prepaid or step_entry == '' or head_was == '' then return {'unpaid'} end
end

even_if_full()
for i, counter in ipairs(counters) do
  redis.call('HINCRBY', period, counter, cost[i])
  redis.call('HINCRBY', period, counter .. ':' .. account, cost[i])
end
redis.call('HINCRBY', period, 'charges', 1)
redis.call('HINCRBY', period, 'windows:' .. account, 1)
if number(period, 'through:' .. account) <= tonumber(window) then
  redis.call('HSET', period, 'through:' .. account, text(tonumber(window) + 1))
end
redis.call('HINCRBY', budget, 'charges:' .. period_index, 1)
redis.call('XADD', charges, text(redis.call('HINCRBY', budget, 'revision', 1)) .. '-0', 'charge', charge)
local ledger_revision = redis.call('HINCRBY', ledger, 'revision', 1)
if head ~= '' then redis.call('HSET', journal, 'head', head, 'step:' .. step, step_entry) end
for i = 10, #KEYS do redis.call('UNLINK', KEYS[i]) end

-- Ids are sequence numbers: Redis's own would record how long the window took to compute.
redis.call('HSET', stream, 'sequence', sequence)
redis.call('ZADD', by_window, window, sequence)
redis.call('ZADD', by_sequence, sequence, sequence)
redis.call('XADD', releases, sequence .. '-0', 'release', release)
move_on()
return {'written', ledger_revision}
