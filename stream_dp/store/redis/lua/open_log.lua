-- Starts a stream's log on this server, or brings it up to the caller's definitions and format.
-- Seals only move forward.
local log = KEYS[1]
local format, id, fingerprint = arg(), arg(), arg()
local found = redis.call('HMGET', log, 'format', 'id')
if is_newer(found[1], format) then return {'format'} end
if found[2] and found[2] ~= id then return {'stale'} end

even_if_full()
redis.call('HSET', log, 'format', format, 'id', id)
if fingerprint ~= '' then redis.call('HSET', log, 'fingerprint', fingerprint) end
for _ = 1, tonumber(arg()) do
  local field, first_open = 'open:' .. arg(), arg()
  if tonumber(first_open) >= number(log, field) then redis.call('HSET', log, field, first_open) end
end
return {'done'}
