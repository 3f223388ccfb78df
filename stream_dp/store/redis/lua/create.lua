-- Starts an empty ledger, unless there is one.
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('HSET', KEYS[1], 'format', arg(), 'id', arg(), 'revision', '0')
end
return {'done'}
