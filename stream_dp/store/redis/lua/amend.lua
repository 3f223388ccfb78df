-- Sets fields of the ledger's hashes, if the fields that the change was worked out from are as they were.
-- Both come as (position in KEYS, field, value), where an empty value is a field that is not there.
local refusal = doubt()
if refusal then return refusal end
for _ = 1, tonumber(arg()) do
  local key, field, value = KEYS[tonumber(arg())], arg(), arg()
  if (redis.call('HGET', key, field) or '') ~= value then return {'stale'} end
end
even_if_full()
for _ = 1, tonumber(arg()) do
  local key, field, value = KEYS[tonumber(arg())], arg(), arg()
  if value == '' then redis.call('HDEL', key, field) else redis.call('HSET', key, field, value) end
end
-- The last argument says how many keys, from the end of KEYS, are to be deleted.
for i = #KEYS - tonumber(arg()) + 1, #KEYS do redis.call('UNLINK', KEYS[i]) end
return {'written', redis.call('HINCRBY', KEYS[1], 'revision', 1)}
