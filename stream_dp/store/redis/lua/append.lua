-- Appends the events and receipts of one or more requests, all or none. KEYS: the log, then a partition for each
-- envelope. If any of the receipts is there already, it writes nothing and returns those.
local log = KEYS[1]
local fingerprint, only_look, lifetime, receipts = arg(), arg() == '1', tonumber(arg()), arg()

local found = redis.call('HGET', log, 'fingerprint')
if not found then return {'lost'} end
if found ~= fingerprint then return {'changed'} end

-- A bucket is a string of records, oldest first, and then zeros as room for more (see log/receipts.py). A record
-- ends with the time, from 1 to 255, in sixtieths of the lifetime.
local GIVEN, RECORD, KEY, UNUSUAL, TICKS = 48, 12, 7, 255, 60
local ROOM = string.rep('\0', RECORD)
local now = math.floor(milliseconds() * TICKS / (lifetime * 1000)) % 255 + 1

-- No record is kept for 200 ticks, so one that seems older was written before the clock was put back.
local function age(bucket, at)
  local ticks = (now - string.byte(bucket, at + RECORD - 1)) % 255
  return ticks < 200 and ticks or 0
end

local function look_up(bucket, key)
  local at = string.find(bucket, key, 1, true)
  while at and (at % RECORD ~= 1 or age(bucket, at) > TICKS) do at = string.find(bucket, key, at + 1, true) end
  return at and string.sub(bucket, at + KEY, at + RECORD - 2)
end

-- APPEND would double a string's memory. Rewriting it with an eighth to spare also drops what has expired.
local function keep(name, bucket, record)
  local free = string.find(bucket, ROOM, 1, true)
  if free and age(bucket, 1) <= 2 * TICKS then
    redis.call('SETRANGE', name, text(free - 1), record)
    return redis.call('EXPIRE', name, text(lifetime))
  end
  local first, last = 1, (free or #bucket + 1) - 1
  while first < last and age(bucket, first) > TICKS do first = first + RECORD end
  local spare = string.rep(ROOM, math.floor((last + 1 - first) / RECORD / 8))
  redis.call('SET', name, string.sub(bucket, first, last) .. record .. spare, 'EX', text(lifetime))
end

local function own_key(at) return log .. ':receipt:' .. string.sub(receipts, at, at + 31) end
local function bucket_key(at) return log .. ':receipts:' .. string.sub(receipts, at + 32, at + 36) end

local buckets, repeated = {}, {'repeated'}
for at = 1, #receipts, GIVEN do
  local name = bucket_key(at)
  local stored = redis.call('MGET', name, own_key(at))
  buckets[name] = stored[1] or ''
  local earlier = stored[2] or look_up(buckets[name], string.sub(receipts, at + 37, at + 36 + KEY))
  if earlier then
    table.insert(repeated, string.sub(receipts, at, at + 31))
    table.insert(repeated, earlier)
  end
end
if #repeated > 1 or only_look then return repeated end

-- No event ever lies behind its window's seal. The caller takes the late ones out, and asks again.
local backlog_limit, weight = tonumber(arg()), arg()
for _ = 1, tonumber(arg()) do
  local metric, earliest = arg(), tonumber(arg())
  if earliest < number(log, 'open:' .. metric) then return {'late'} end
end
if #KEYS > 1 then
  local held, incoming = number(log, 'bytes'), 0
  for i = #ARGV, #ARGV - 2 * (#KEYS - 2), -2 do incoming = incoming + #ARGV[i] end
  if incoming > backlog_limit then return {'too large', incoming} end
  -- Shards need not trim a log that is under half its limit, so such a log takes any batch that could ever fit.
  if held + incoming > backlog_limit and 2 * held > backlog_limit then return {'backlog'} end
  local full, weighs, ceiling, heaviest = unpack(redis.call('HMGET', log, 'full', 'weight', 'ceiling', 'heaviest'))
  if heaviest and tonumber(weight) > tonumber(heaviest) then return {'too heavy', tonumber(heaviest)} end
  if full == '1' then return {'full'} end
  if ceiling and tonumber(weighs or 0) >= tonumber(ceiling) then return {'heavy'} end
  redis.call('HINCRBY', log, 'weight', weight)
end

for _ = 1, tonumber(arg()) do
  redis.call('HINCRBY', log, 'rows:' .. arg(), arg())
end
local texts = {}
for i = tonumber(arg()), 1, -1 do texts[i] = arg() end
for i = 2, #KEYS do
  append(log, KEYS[i], arg(), arg())
end
for at = 1, #receipts, GIVEN do
  if string.byte(receipts, at + GIVEN - 1) == UNUSUAL then
    redis.call('SET', own_key(at), table.remove(texts), 'EX', text(lifetime))
  else
    local name, record = bucket_key(at), string.sub(receipts, at + 37, at + GIVEN - 1) .. string.char(now)
    keep(name, buckets[name] or redis.call('GET', name), record)
    buckets[name] = nil
  end
end
-- Wakes whoever waits for this log to grow.
if #KEYS > 1 then redis.call('XADD', log .. ':news', 'MAXLEN', '1', '*', 'grown', '') end
return {'done'}
