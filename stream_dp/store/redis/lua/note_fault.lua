-- Leaves a message for every process to see, for a short while.
even_if_full()
redis.call('SET', KEYS[1], arg(), 'EX', arg())
return {'done'}
