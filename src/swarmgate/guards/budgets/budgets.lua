-- The operations of `BudgetStore`.
-- budget:window:ACCOUNT  list        the times of the counted calls, oldest first
-- budget:windows         sorted set  accounts, by when their window will be empty
-- budget:open            sorted set  accounts, by when their breaker closes

local function window(name)
  return 'budget:window:' .. name
end

local function open_until(name)
  return tonumber(db('ZSCORE', 'budget:open', name)) or 0
end

-- Returns {receipt}, or {when the breaker closes, the account's index, whether the breaker has just opened}.
function op.spend(accounts)
  for index, account in ipairs(accounts) do
    local name, requests, length, cooldown = unpack(account)
    if open_until(name) > now then
      return {open_until(name), index, 0}
    end
    local oldest = tonumber(db('LINDEX', window(name), -requests))
    if oldest and oldest + length > now then
      local closes = math.max(now + cooldown, oldest + length)
      db('ZADD', 'budget:open', closes, name)
      return {closes, index, 1}
    end
  end
  for _, account in ipairs(accounts) do
    local name, _, length = unpack(account)
    db('RPUSH', window(name), now)
    db('ZADD', 'budget:windows', now + length, name)
    for _ = 1, 2 do  -- Dropping up to two expired calls for each new one trims the window at a constant cost.
      if tonumber(db('LINDEX', window(name), 0)) + length > now then
        break
      end
      db('LPOP', window(name))
    end
  end
  return {now}
end

function op.refund(names, receipt)
  for _, name in ipairs(names) do
    db('LREM', window(name), -1, receipt)
  end
end

function op.open_breaker(name, closes)
  db('ZADD', 'budget:open', closes, name)
end

function op.usage(accounts)
  local found = {}
  for index, account in ipairs(accounts) do
    local name, length = unpack(account)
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
    found[index] = {counted - low, open_until(name) > now and open_until(name)}
  end
  return found
end

local function empty(name)
  db('UNLINK', window(name))
  db('ZREM', 'budget:windows', name)
end

function op.reset(only)
  local closed = {}
  for _, name in ipairs(only and {only} or db('ZRANGE', 'budget:windows', 0, -1)) do
    empty(name)
  end
  for _, name in ipairs(only and {only} or db('ZRANGE', 'budget:open', 0, -1)) do
    if open_until(name) > now then
      closed[#closed + 1] = name
    end
    db('ZREM', 'budget:open', name)
  end
  notify('budgets')
  return closed
end

function op.sweep()
  for _, name in ipairs(db('ZRANGEBYSCORE', 'budget:windows', '-inf', now)) do
    empty(name)
  end
  db('ZREMRANGEBYSCORE', 'budget:open', '-inf', now)
end
