-- Replaces a stream's oldest releases by a pointer to the file that now holds them. Their charges and their
-- entries in the indexes stay, so a window is known to be released whatever becomes of the file.
-- A release never changes, so the count of those archived is all the fence that this needs.
local stream, releases, files = KEYS[2], KEYS[3], KEYS[4]
local refusal = doubt()
if refusal then return refusal end
local archived, last, pointer = tonumber(arg()), tonumber(arg()), arg()
if number(stream, 'archived') ~= archived then return {'stale'} end
if archived + redis.call('XLEN', releases) ~= number(stream, 'sequence') then return {'damaged'} end

even_if_full()
redis.call('ZADD', files, text(last), pointer)
redis.call('HSET', stream, 'archived', text(last))
redis.call('XTRIM', releases, 'MINID', text(last + 1))
return {'done'}
