-- Reads hashes of the ledger, all at one moment.
local refusal = doubt()
if refusal then return refusal end
local reply = {'read', number(KEYS[1], 'revision')}
for i = 2, #KEYS do
  reply[i + 1] = redis.call('HGETALL', KEYS[i])
end
return reply
