-- Extends the deadlines of the windows that this log has not sealed. Any process that takes events may.
local log = KEYS[1]
local found = redis.call('HGET', log, 'fingerprint')
if not found then return {'lost'} end
if found ~= arg() then return {'changed'} end

even_if_full()
redis.call('HSET', log, 'extended_until', arg())
for _ = 1, tonumber(arg()) do
  local metric = arg()
  redis.call('HSET', log, 'extended_from:' .. metric, text(number(log, 'open:' .. metric)))
end
return {'done'}
