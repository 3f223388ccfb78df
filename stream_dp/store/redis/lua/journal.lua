-- Stages a chunk for a journal's next step, or deletes fields that no step refers to. Only `publish` commits.
local stream, journal = KEYS[2], KEYS[3]
local refusal = doubt() or deposed(stream)
if refusal then return refusal end
-- What is unused was worked out from this head. After another step it might be in use.
if (redis.call('HGET', journal, 'head') or '') ~= arg() then return {'stale'} end

even_if_full()
if arg() == 'stage' then
  redis.call('HSET', journal, arg(), arg())
else
  for _ = 1, tonumber(arg()) do redis.call('HDEL', journal, arg()) end
end
return {'done'}
