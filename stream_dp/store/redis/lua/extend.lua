-- Extends the deadlines of the windows that are not yet closed for good in this log. Any process that takes events may.
local log = KEYS[1]
local found = redis.call('HGET', log, 'fingerprint')
if not found then return {'lost'} end
if found ~= arg() then return {'changed'} end

even_if_full()
redis.call('HSET', log, 'extended_until', arg())
for _ = 1, tonumber(arg()) do
  local metric = arg()
  local first = math.max(number(log, 'open:' .. metric), number(log, 'passed:' .. metric))
  redis.call('HSET', log, 'extended_from:' .. metric, text(first))
end
return {'done'}
