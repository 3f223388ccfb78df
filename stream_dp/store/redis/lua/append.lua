-- Appends one request's events, all or none. KEYS: the log, the receipt, then a partition for each envelope.
local log, receipt = KEYS[1], KEYS[2]
local fingerprint, backlog_limit, lifetime, reply = arg(), tonumber(arg()), tonumber(arg()), arg()

local found = redis.call('HGET', log, 'fingerprint')
if not found then return {'lost'} end
if found ~= fingerprint then return {'changed'} end
local earlier = lifetime > 0 and redis.call('GET', receipt)
if earlier then return {'repeated', earlier} end

-- No event ever lies behind its window's seal. The caller takes the late ones out, and asks again.
for _ = 1, tonumber(arg()) do
  local metric, earliest = arg(), tonumber(arg())
  if earliest < number(log, 'open:' .. metric) then return {'late'} end
end
if #KEYS > 2 then
  local held, incoming = number(log, 'bytes'), 0
  for i = #ARGV, #ARGV - 2 * (#KEYS - 3), -2 do incoming = incoming + #ARGV[i] end
  if incoming > backlog_limit then return {'too large', incoming} end
  -- Shards need not trim a log that is under half its limit, so such a log takes any batch that could ever fit.
  if held + incoming > backlog_limit and 2 * held > backlog_limit then return {'backlog'} end
  if redis.call('HGET', log, 'full') == '1' then return {'full'} end
end

for _ = 1, tonumber(arg()) do
  redis.call('HINCRBY', log, 'rows:' .. arg(), arg())
end
for i = 3, #KEYS do
  append(log, KEYS[i], arg(), arg())
end
if lifetime > 0 then redis.call('SET', receipt, reply, 'EX', text(lifetime)) end
return {'done'}
