-- Put before every script. A script that fails keeps its earlier writes, so each checks everything first.
-- Each is safe to repeat, since a reply can be lost. Each replies with a list that starts with a verdict.

local taken = 0
local function arg()
  taken = taken + 1
  return ARGV[taken]
end

-- Lua's own conversion keeps 14 digits.
local function text(integer)
  return string.format('%d', integer)
end

local function number(key, field)
  return tonumber(redis.call('HGET', key, field) or '0')
end

local function milliseconds()
  local time = redis.call('TIME')
  return tonumber(time[1]) * 1000 + math.floor(tonumber(time[2]) / 1000)
end

-- A full Redis refuses a script's first write unless it is a delete, and then lets the script finish.
-- Closing windows is what frees memory, so the scripts that do so start with this.
local function even_if_full()
  redis.call('DEL', 'stream-dp:nothing')
end

local function is_newer(stored_format, format)
  return stored_format and (tonumber(stored_format) or math.huge) > tonumber(format)
end

-- For scripts on the ledger, whose first key is the ledger and whose first arguments are the format, id and
-- revision that the caller last saw.
local function doubt()
  local format, id, revision = arg(), arg(), tonumber(arg())
  local found = redis.call('HMGET', KEYS[1], 'format', 'id', 'revision')
  if is_newer(found[1], format) then return {'format'} end
  if found[2] ~= id then return {'wiped'} end
  if tonumber(found[3]) < revision then return {'older'} end
end

-- The next arguments are the caller's epoch and its fingerprint of the stream's definitions.
local function deposed(stream)
  local epoch, fingerprint = arg(), arg()
  local found = redis.call('HMGET', stream, 'epoch', 'fingerprint')
  if found[1] ~= epoch then return {'deposed'} end
  if found[2] ~= fingerprint then return {'changed'} end
end

-- An entry's id is the partition's length in bytes up to its end, so a reader can tell if any is missing.
local function append(log, partition_key, partition, envelope)
  local head = redis.call('HINCRBY', log, 'head:' .. partition, #envelope)
  redis.call('HINCRBY', log, 'bytes', #envelope)
  redis.call('XADD', partition_key, text(head) .. '-0', 'e', envelope)
end

