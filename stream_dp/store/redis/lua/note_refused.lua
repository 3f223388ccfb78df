-- Counts refused requests of one status in the log (KEYS[1]), and keeps their latest cause (KEYS[2]) for a while.
if redis.call('EXISTS', KEYS[1]) == 0 then return {'lost'} end
even_if_full()
redis.call('HINCRBY', KEYS[1], 'rows:' .. arg(), arg())
redis.call('SET', KEYS[2], arg(), 'EX', arg())
return {'done'}
