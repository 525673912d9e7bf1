-- The operations of `HandoffStore`.
-- handoff:one:HANDLE      hash        `token`, `data` and when it was last `used`
-- handoff:written:HANDLE  sorted set  the keys written through it, in order
-- handoff:running:HANDLE  set         the replicas that run a call in it
-- handoff:all             sorted set  handles, oldest first; handoff:of:TOKEN is the same for one token
-- handoff:leases          sorted set  "REPLICA HANDLE", by expiry

local LEASES = 'handoff:leases'

local function is_live(handle, idle)
  local used = tonumber(db('HGET', 'handoff:one:' .. handle, 'used'))
  return used and (now - used < idle or db('EXISTS', 'handoff:running:' .. handle) == 1)
end

local function is_open(token, handle, idle)
  return db('HGET', 'handoff:one:' .. handle, 'token') == token and is_live(handle, idle)
end

local function select_from(handles, idle, live)
  local found = {}
  for _, handle in ipairs(db('ZRANGE', handles, 0, -1)) do
    if is_live(handle, idle) == live then
      found[#found + 1] = handle
    end
  end
  return found
end

local function load_handoff(handle)
  local data, used = unpack(db('HMGET', 'handoff:one:' .. handle, 'data', 'used'))
  return {data, db('ZRANGE', 'handoff:written:' .. handle, 0, -1), tonumber(used)}
end

local function take(handle)
  local taken = load_handoff(handle)
  db('ZREM', 'handoff:of:' .. db('HGET', 'handoff:one:' .. handle, 'token'), handle)
  db('ZREM', 'handoff:all', handle)
  for _, part in ipairs({'one:', 'written:', 'running:'}) do
    db('DEL', 'handoff:' .. part .. handle)
  end
  return taken
end

local function map(handles, each)
  for index, handle in ipairs(handles) do
    handles[index] = each(handle)
  end
  return handles
end

local function end_lease(runner, handle)
  db('SREM', 'handoff:running:' .. handle, runner)
  db('ZREM', LEASES, runner .. ' ' .. handle)
end

function op.open(token, handle, idle, max_open, max_per_token)
  if #select_from('handoff:all', idle, true) >= max_open then
    return 'handoffs'
  elseif #select_from('handoff:of:' .. token, idle, true) >= max_per_token then
    return 'handoffs_per_token'
  end
  local order = db('INCR', 'handoff:count')
  db('HSET', 'handoff:one:' .. handle, 'token', token, 'data', ARGV[2], 'used', now)
  db('ZADD', 'handoff:all', order, handle)
  db('ZADD', 'handoff:of:' .. token, order, handle)
end

function op.enter(token, handle, idle, lease)
  if is_open(token, handle, idle) then
    db('SADD', 'handoff:running:' .. handle, replica)
    db('ZADD', LEASES, now + lease, replica .. ' ' .. handle)
    return load_handoff(handle)
  end
end

function op.leave(handle, is_last, keys, max_keys, every_key)
  if is_last then
    end_lease(replica, handle)
  end
  if db('EXISTS', 'handoff:one:' .. handle) == 0 then
    return
  end
  db('HSET', 'handoff:one:' .. handle, 'used', now)
  local written = 'handoff:written:' .. handle
  for _, key in ipairs(keys) do
    db('ZADD', written, 'NX', db('ZCARD', written), key)
  end
  if db('ZCARD', written) > max_keys or db('ZSCORE', written, every_key) then
    db('DEL', written)
    db('ZADD', written, 0, every_key)
  end
end

function op.close(token, handle, idle)
  return is_open(token, handle, idle) and take(handle)
end

function op.of_token(token, idle)
  return map(select_from('handoff:of:' .. token, idle, true), load_handoff)
end

function op.take_expired(idle)
  return map(select_from('handoff:all', idle, false), take)
end

function op.renew(ids, lease)
  for _, id in ipairs(renew(LEASES, ids, lease)) do
    end_lease(id:match('(%S+) (.+)'))
  end
end
