-- Takes, renews or gives up a stream's lease. Each new holder gets a higher epoch, which fences out the old.
local stream, lease = KEYS[2], KEYS[3]
local refusal = doubt()
if refusal then return refusal end
local action, holder, lifetime, serving = arg(), arg(), arg(), arg()
local current = redis.call('GET', lease)
local mine = redis.call('HGET', stream, 'holder') == holder

local function note_served()
  if serving == '1' then redis.call('HSET', stream, 'served_until', text(milliseconds() + tonumber(lifetime))) end
end

-- A process without the lease takes events too, and so opens windows.
if action == 'ingest' then
  local silence = milliseconds() - number(stream, 'ingesting_at')
  even_if_full()
  note_served()
  redis.call('HSET', stream, 'ingesting_at', text(milliseconds()))
  return {'noted', silence}
end
if action == 'leave' then
  if current == holder then redis.call('DEL', lease) end
  return {'left'}
end
if current and current ~= holder then return {'taken', current} end
if action == 'renew' and not mine then return {'taken', redis.call('HGET', stream, 'holder') or ''} end

even_if_full()
if not mine then
  -- The clock keeps epochs rising even if the ledger is restored from a backup.
  local epoch = math.max(number(stream, 'epoch') + 1, milliseconds())
  redis.call('HSET', stream, 'holder', holder, 'epoch', text(epoch))
end
redis.call('SET', lease, holder, 'PX', lifetime)
note_served()
return {'held', redis.call('HGET', stream, 'epoch')}
