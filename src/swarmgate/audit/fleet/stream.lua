-- The audit stream, the heartbeats of its sources, and the sealer's lease. stream.py describes the operations.
local EVENTS = 'audit:events'    -- the stream of batches
local STATE = 'audit:state'      -- its `size` in bytes, and an `epoch` that lasts as long as Redis keeps its data
local SOURCES = 'audit:sources'  -- the time until which each source counts as alive
local SEALER = 'audit:lease'     -- the sealer's lease
local OWNER = 'audit:owner'      -- a fingerprint of the fleet's master key
local PAUSED = 'audit:paused'    -- the time until which a rotation of that key lets no batch in

local function size()
  local bytes = tonumber(db('HGET', STATE, 'size') or 0)
  if bytes > 0 and db('XLEN', EVENTS) == 0 then  -- Only the stream was evicted or deleted.
    db('DEL', STATE)
    return 0
  end
  return bytes
end

-- `keys` has the fingerprint of the caller's master key, and then those of the keys that it has replaced.
local function owns(keys)
  local owner = db('GET', OWNER)
  if not owner or owner == keys[1] then
    return true
  end
  for index = 2, #keys do
    if owner == keys[index] then
      db('SET', OWNER, keys[1])
      db('DEL', PAUSED)
      db('DEL', SEALER)
      return true
    end
  end
  return false
end

function op.owner()
  return db('GET', OWNER)
end

function op.claim(keys)
  db('SETNX', OWNER, keys[1])
  if not owns(keys) then
    return false
  end
  shut_out_first_release()
  return true
end

function op.pause(duration)
  db('SET', PAUSED, now + duration)
  return db('XLEN', EVENTS)
end

function op.beat(lease)
  db('ZADD', SOURCES, now + lease, replica)
end

-- A source that keeps copies names the primary that it sent them to, and must first send them again to any other.
local function has_changed(primary)
  return primary and primary ~= primary_since()
end

function op.oldest(primary)
  if has_changed(primary) then
    return 'changed'
  end
  local oldest = db('XRANGE', EVENTS, '-', '+', 'COUNT', 1)[1]
  return oldest and oldest[1]
end

function op.add(lease, max_bytes, primary, keys)
  op.beat(lease)
  if has_changed(primary) then
    return 'changed'
  end
  if not owns(keys) or tonumber(db('GET', PAUSED) or 0) > now or size() >= max_bytes then
    return false
  end
  local id
  for index = 2, #ARGV do
    id = db('XADD', EVENTS, '*', 'batch', ARGV[index])
    db('HINCRBY', STATE, 'size', #ARGV[index])
  end
  return id
end

function op.turn(lease, dedicated, new_epoch, sealed, keys)
  if not owns(keys) then
    return false
  end
  shut_out_first_release()  -- Redis may have lost its data since the claim.
  for _, batch in ipairs(sealed) do
    if db('XDEL', EVENTS, batch[1]) == 1 then
      db('HINCRBY', STATE, 'size', -batch[2])
    end
  end
  local holder, expires, rank = unpack(db('HMGET', SEALER, 'holder', 'expires', 'dedicated'))
  local in_force = holder and tonumber(expires) > now
  if in_force and holder ~= replica and tonumber(rank) >= dedicated then
    return false
  end
  db('HSET', SEALER, 'holder', replica, 'expires', now + lease, 'dedicated', dedicated)
  size()
  db('HSETNX', STATE, 'epoch', new_epoch)
  db('ZREMRANGEBYSCORE', SOURCES, '-inf', now)
  return {(in_force and holder == replica) and 1 or 0, db('HGET', STATE, 'epoch'), db('ZRANGE', SOURCES, 0, -1)}
end

function op.resign()
  if db('HGET', SEALER, 'holder') == replica then
    db('DEL', SEALER)
  end
end
