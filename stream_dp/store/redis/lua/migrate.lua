-- Raises the ledger's format to the caller's, which stops older versions before anything is stored that they
-- cannot read. Each format only adds forms to the one before, so this one write is the whole migration.
local refusal = doubt()
if refusal then return refusal end
if redis.call('HGET', KEYS[1], 'format') == ARGV[1] then return {'read', number(KEYS[1], 'revision')} end
even_if_full()
redis.call('HSET', KEYS[1], 'format', ARGV[1])
return {'written', redis.call('HINCRBY', KEYS[1], 'revision', 1)}
