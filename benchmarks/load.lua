-- A wrk script that sends raw HTTP requests round-robin, one per file in `paths`. benchmarks/load.py writes the files.
local requests = {}
local sent_count = 0

function init(paths)
  for index, path in ipairs(paths) do
    requests[index] = assert(io.open(path, "rb")):read("*a")
  end
  if #paths == 1 then -- Without a `request` function, wrk shares one copy of the request between all connections.
    request = nil
    wrk.format = function() return requests[1] end
  end
end

function request()
  sent_count = sent_count + 1
  return requests[sent_count % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("\n%d %d %d %d\n", summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.timeout))
end
