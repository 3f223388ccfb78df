-- A `serve` process's heartbeat. KEYS: the ledger, then each stream and its outages. Times are in milliseconds.
-- The caller says when it was last away, from so long ago to so long ago. The part of that in which no other process
-- beat is an outage. Replies with the clock, and how many outages each stream has had.
local refusal = doubt()
if refusal then return refusal end
local now, left_ago, back_ago, shortest = tonumber(arg()), tonumber(arg()), tonumber(arg()), tonumber(arg())
-- The caller may have been frozen since it looked for an absence, so it vouches only for the time until then.
local looked_at = tonumber(arg())

even_if_full()
local clock = milliseconds()
local reply = {'noted', clock}
for i = 2, #KEYS, 2 do
  local stream, outages = KEYS[i], KEYS[i + 1]
  -- Versions without a heartbeat wrote only `ingesting_at`. A stream that was never served has neither.
  local last = redis.call('HGET', stream, 'beat_at') or redis.call('HGET', stream, 'ingesting_at') or clock
  local began_ago = math.min(clock - tonumber(last), left_ago)
  if began_ago - back_ago > shortest then
    redis.call('ZADD', outages, text(now - back_ago), text(now - began_ago) .. ' ' .. text(now - back_ago))
  end
  redis.call('HSET', stream, 'beat_at', text(math.min(math.max(tonumber(last), looked_at), clock)))
  table.insert(reply, redis.call('ZCARD', outages))
end
return reply
