-- The operations of `BudgetStore`. A breaker's end goes in and out as the time that is left, so no clocks are compared.
-- budget:window:ACCOUNT  list        the times of the counted calls, oldest first
-- budget:windows         sorted set  accounts, by when their window will be empty
-- budget:breakers        sorted set  accounts, by when their breaker closes
-- budget:clock           hash        the store's latest time, and how far that is ahead of a clock that was set back

local clock = db('HMGET', 'budget:clock', 'latest', 'ahead')
local steady = math.max(now + (tonumber(clock[2]) or 0), tonumber(clock[1]) or 0)
db('HSET', 'budget:clock', 'latest', steady, 'ahead', steady - now)
local now = steady

local function window(name)
  return 'budget:window:' .. name
end

-- Returns how long a breaker stays open, or false if it is closed.
local function open_for(name)
  local left = (tonumber(db('ZSCORE', 'budget:breakers', name)) or 0) - now
  return left > 0 and left
end

-- Returns the time until the oldest of an account's `newest` calls leaves its window.
local function frees_in(name, newest, length)
  return (tonumber(db('LINDEX', window(name), -newest)) or -length) + length - now
end

local function used(name, length)
  local counted = db('LLEN', window(name))
  local low, high = 0, counted
  while low < high do
    local middle = math.floor((low + high) / 2)
    if tonumber(db('LINDEX', window(name), middle)) + length > now then
      high = middle
    else
      low = middle + 1
    end
  end
  return counted - low
end

local function trip(name, cooldown, has_room_in)
  local left = math.max(cooldown, has_room_in)
  db('ZADD', 'budget:breakers', now + left, name)
  return left, name, 'opened'
end

-- Returns nothing if the account admits a call, or else how long it refuses, whose breaker that is, and its state.
local function refusal(name, requests, length, cooldown, share, ratio, little)
  for _, each in ipairs({name, share or nil}) do
    local left = open_for(each)
    if left then
      return left, each, 'open'
    end
  end
  if not share then
    local has_room_in = frees_in(name, requests, length)
    if has_room_in > 0 then
      return trip(name, cooldown, has_room_in)
    end
    return
  end
  -- The lengths of the lists may include expired calls, so most calls pass without counting exactly.
  if db('LLEN', window(share)) < ratio * (requests - db('LLEN', window(name))) then
    return
  end
  local held, total = used(share, length), used(name, length)
  if held < ratio * (requests - total) then
    return
  elseif held < little then
    return frees_in(name, total, length), name, 'full'
  end
  return trip(share, cooldown, frees_in(share, held, length))
end

local function count(name, length)
  db('RPUSH', window(name), now)
  db('ZADD', 'budget:windows', now + length, name)
  for _ = 1, 2 do  -- Dropping up to two expired calls for each new one trims the window at a constant cost.
    if tonumber(db('LINDEX', window(name), 0)) + length > now then
      break
    end
    db('LPOP', window(name))
  end
end

-- Returns {receipt}, or {how long calls are refused, the account's index, the breaker's name, its state}.
function op.spend(accounts)
  for index, account in ipairs(accounts) do
    local left, name, state = refusal(unpack(account))
    if left then
      return {left, index, name, state}
    end
  end
  for _, account in ipairs(accounts) do
    local name, _, length, _, share = unpack(account)
    count(name, length)
    if share then
      count(share, length)
    end
  end
  return {now}
end

function op.refund(names, receipt)
  for _, name in ipairs(names) do
    db('LREM', window(name), -1, receipt)
  end
end

function op.open_breaker(name, left)
  if not open_for(name) then
    db('ZADD', 'budget:breakers', now + left, name)
  end
end

function op.open_breakers()
  return db('ZRANGEBYSCORE', 'budget:breakers', now + 1, '+inf')
end

function op.usage(accounts)
  local found = {}
  for index, account in ipairs(accounts) do
    local name, length = unpack(account)
    found[index] = {used(name, length), open_for(name)}
  end
  return found
end

local function empty(name)
  db('UNLINK', window(name))
  db('ZREM', 'budget:windows', name)
end

-- Replaces windows. Each comes as its name, its length and the ages of its calls, the oldest first. They come in one
-- operation, so that a call has the same time in its share as in its connector's window.
function op.restore(windows)
  for _, each in ipairs(windows) do
    local name, length, times = unpack(each)
    for index, age in ipairs(times) do
      times[index] = now - age
    end
    empty(name)
    for start = 1, #times, 1000 do  -- Lua can unpack only some thousands of values at once.
      db('RPUSH', window(name), unpack(times, start, math.min(start + 999, #times)))
    end
    db('ZADD', 'budget:windows', times[#times] + length, name)
  end
end

local function connector_of(share)
  return string.match(share, '^(.-)/')
end

-- Takes a share's calls out of its connector's window. Both lists are in order of time.
local function give_back(share)
  local own, place, whole = db('LRANGE', window(share), 0, -1), 1, window(connector_of(share))
  if #own == 0 then
    return
  end
  local all = db('LRANGE', whole, 0, -1)
  db('UNLINK', whole)
  for _, time in ipairs(all) do
    while own[place] and tonumber(own[place]) < tonumber(time) do
      place = place + 1
    end
    if own[place] == time then
      place = place + 1
    else
      db('RPUSH', whole, time)
    end
  end
end

function op.reset(only)
  local function is_meant(name)
    return not only or name == only or connector_of(name) == only
  end
  if only and connector_of(only) then
    give_back(only)
  end
  for _, name in ipairs(db('ZRANGE', 'budget:windows', 0, -1)) do
    if is_meant(name) then
      empty(name)
    end
  end
  local closed = {}
  for _, name in ipairs(db('ZRANGE', 'budget:breakers', 0, -1)) do
    if is_meant(name) then
      if open_for(name) then
        closed[#closed + 1] = name
      end
      db('ZREM', 'budget:breakers', name)
    end
  end
  notify('budgets')
  return closed
end

function op.sweep()
  for _, name in ipairs(db('ZRANGEBYSCORE', 'budget:windows', '-inf', now)) do
    empty(name)
  end
  db('ZREMRANGEBYSCORE', 'budget:breakers', '-inf', now)
  if not first('budget:windows') and not first('budget:breakers') then
    db('DEL', 'budget:clock')
  end
end
