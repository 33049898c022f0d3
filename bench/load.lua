-- Rotates wrk's requests over many browsers. Arguments: a file with one Cookie
-- header a line, the line to start after, and whether to follow Set-Cookie.
-- It needs a single thread, so that all connections share one set of browsers.

local head, requests, last

local function build(i)
  local header = cookies[i] ~= "" and "Cookie: " .. cookies[i] .. "\r\n" or ""
  requests[i] = head .. header .. "\r\n"
end

-- wrk shows a script only the last Set-Cookie of a response. Ours is the version cookie.
local function follow(_, headers)
  local line, user = headers["Set-Cookie"], headers["X-Browser"]
  if not (line and user) then return end
  local i = tonumber(user:match("%d+")) + 1
  local pair, name = line:match("^(([^=]*=)[^;]*)")
  local held = "; " .. cookies[i] .. "; "
  local from = held:find("; " .. name, 1, true)
  if from then
    held = held:sub(1, from - 1) .. held:sub((held:find("; ", from + 2, true)))
  end
  cookies[i] = held:sub(3) .. pair
  build(i)
end

function init(args)
  file, last, following = args[1], tonumber(args[2]), args[3] == "true"
  head, requests, cookies = wrk.format():sub(1, -3), {}, {}
  for line in io.lines(file) do
    cookies[#cookies + 1] = line
    build(#cookies)
  end
  -- With no response function, wrk spends nothing on headers and bodies.
  if following then response = follow end
end

function request()
  last = last % #requests + 1
  return requests[last]
end

local worker
function setup(thread) worker = thread end

function done(summary, latency)
  if worker:get("following") then
    local out = assert(io.open(worker:get("file"), "w"))
    out:write(table.concat(worker:get("cookies"), "\n"), "\n")
    out:close()
  end
  local e = summary.errors
  io.write(("result: %d %d %d %d\n"):format(summary.requests, summary.duration,
    latency:percentile(99), e.connect + e.read + e.write + e.status + e.timeout))
end
