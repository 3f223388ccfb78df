-- Stores one chunk of a partition's checkpoint. The last chunk puts the whole in place at once.
-- A checkpoint that is in a file has one chunk, its pointer, and `form` says so.
local stream, checkpoint, staged = KEYS[2], KEYS[3], KEYS[4]
local refusal = doubt() or deposed(stream)
if refusal then return refusal end
local generation, index, count, chunk, form = tonumber(arg()), tonumber(arg()), tonumber(arg()), arg(), arg()

-- The log may be trimmed up to a checkpoint that the caller has not seen, so it must not go back behind it.
if number(checkpoint, 'generation') ~= generation then return {'stale'} end
if index > 0 and redis.call('HLEN', staged) < index then return {'stale'} end

even_if_full()
redis.call('HSET', staged, text(index), chunk)
if index + 1 < count then
  redis.call('EXPIRE', staged, 120)
else
  redis.call('HSET', staged, 'generation', text(generation + 1), 'chunks', text(count), 'form', form)
  redis.call('PERSIST', staged)
  redis.call('RENAME', staged, checkpoint)
end
return {'done'}
