-- Takes, renews or gives up a stream's lease. Each new holder gets a higher epoch, which fences out the old.
local stream, lease = KEYS[2], KEYS[3]
local refusal = doubt()
if refusal then return refusal end
local action, holder, lifetime, serving = arg(), arg(), arg(), arg()

local function note_served(key)
  if serving == '1' then redis.call('HSET', key, 'served_until', text(milliseconds() + tonumber(lifetime))) end
end

-- A process without the lease takes events too, and so opens windows. For this, all further KEYS are streams too.
if action == 'ingest' then
  local silence = milliseconds() - number(stream, 'ingesting_at')
  even_if_full()
  for i = 2, #KEYS do
    note_served(KEYS[i])
    redis.call('HSET', KEYS[i], 'ingesting_at', text(milliseconds()))
  end
  return {'noted', silence}
end

local current = redis.call('GET', lease)
local mine = redis.call('HGET', stream, 'holder') == holder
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
note_served(stream)
return {'held', redis.call('HGET', stream, 'epoch')}
