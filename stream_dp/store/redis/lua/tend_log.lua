-- What only the holder of the lease may do to a log: seal, trim, and say how much more the shards can take.
local log = KEYS[1]
local epoch, fingerprint, action = arg(), arg(), arg()
local found = redis.call('HGET', log, 'fingerprint')
if not found then return {'lost'} end
if tonumber(epoch) < number(log, 'epoch') then return {'deposed'} end
if found ~= fingerprint then return {'changed'} end
-- A seal states the time up to which deadlines have passed, in milliseconds. An extension may be later.
local timed = action == 'seal' or action == 'pass'
if timed and tonumber(arg()) < number(log, 'extended_until') then return {'extended'} end

even_if_full()
redis.call('HSET', log, 'epoch', epoch)
if action == 'seal' then
  local field, first_open, envelope = 'open:' .. arg(), arg(), arg()
  if tonumber(first_open) > number(log, field) then redis.call('HSET', log, field, first_open) end
  for i = 2, #KEYS do
    append(log, KEYS[i], text(i - 2), envelope)
  end
elseif action == 'pass' then
  redis.call('HSET', log, 'passed:' .. arg(), arg())
elseif action == 'trim' then
  local field, offset = 'tail:' .. arg(), tonumber(arg())
  local freed = offset - number(log, field)
  if freed > 0 then
    redis.call('XTRIM', KEYS[2], 'MINID', text(offset + 1))
    redis.call('HSET', log, field, text(offset))
    redis.call('HINCRBY', log, 'bytes', text(-freed))
  end
elseif action == 'ceiling' then
  local weight, heaviest, set = arg(), arg(), arg() == '1' and 'HSET' or 'HSETNX'
  redis.call(set, log, 'ceiling', weight)
  redis.call('HSET', log, 'heaviest', heaviest)
else
  redis.call('HSET', log, 'full', arg())
end
return {'done'}
