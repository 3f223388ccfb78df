-- For wrk. Posts the bodies in a file in turn, each with a new idempotency key, and prints one line of JSON.
-- Arguments: a file with one body a line in hex, the content type, and a prefix for the keys, or "none".
local bodies, sent, head, prefix = {}, 0

function init(args)
  for line in io.lines(args[1]) do
    bodies[#bodies + 1] = line:gsub('..', function(byte) return string.char(tonumber(byte, 16)) end)
  end
  head = 'POST ' .. wrk.path .. ' HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: ' .. args[2] .. '\r\n'
  prefix = args[3] ~= 'none' and args[3]
end

function request()
  sent = sent + 1
  local body = bodies[sent % #bodies + 1]
  local key = prefix and 'Idempotency-Key: ' .. prefix .. sent .. '\r\n' or ''
  return head .. key .. 'Content-Length: ' .. #body .. '\r\n\r\n' .. body
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "median": %f, "p99": %f, "failed": %d}', summary.requests,
    summary.duration / 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
