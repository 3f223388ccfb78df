-- Records where the ledger's files are, unless another process has recorded something else meanwhile.
local refusal = doubt()
if refusal then return refusal end
if (redis.call('HGET', KEYS[1], 'storage') or '') ~= arg() then return {'stale'} end
even_if_full()
redis.call('HSET', KEYS[1], 'storage', arg(), 'storage_is_default', arg())
return {'written', redis.call('HINCRBY', KEYS[1], 'revision', 1)}
