-- STASH:values:TOKEN   hash        each value, by key
-- STASH:order:TOKEN    sorted set  keys, oldest first
-- STASH:expires:TOKEN  hash        when each key expires
-- STASH:shares         sorted set  tokens, by their bytes

local function drop(stash, token, key, overhead)
  local size = db('HSTRLEN', stash .. ':values:' .. token, key) + overhead
  db('HDEL', stash .. ':values:' .. token, key)
  db('HDEL', stash .. ':expires:' .. token, key)
  db('ZREM', stash .. ':order:' .. token, key)
  add_share(stash .. ':shares', token, -size)
end

local function is_live(stash, token, key)
  return (tonumber(db('HGET', stash .. ':expires:' .. token, key)) or 0) > now
end

function op.keep(stash, token, keys, lifetime, room, overhead)
  local shares = stash .. ':shares'
  for place, key in ipairs(keys) do
    local value, old = ARGV[place + 1], db('HGET', stash .. ':values:' .. token, key)
    if old then
      value = old == value and value or ''
      drop(stash, token, key, overhead)
    end
    db('HSET', stash .. ':values:' .. token, key, value)
    db('HSET', stash .. ':expires:' .. token, key, now + lifetime)
    db('ZADD', stash .. ':order:' .. token, db('INCR', stash .. ':count'), key)
    add_share(shares, token, #value + overhead)
  end
  while total_of(shares) > room do
    local fullest = last(shares)
    drop(stash, fullest, first(stash .. ':order:' .. fullest), overhead)
  end
end

function op.get(stash, token, keys)
  local values = {}
  for place, key in ipairs(keys) do
    values[place] = is_live(stash, token, key) and db('HGET', stash .. ':values:' .. token, key)
  end
  return values
end

function op.sweep(stash, overhead)
  for _, token in ipairs(db('ZRANGE', stash .. ':shares', 0, -1)) do
    local oldest = first(stash .. ':order:' .. token)
    while oldest and not is_live(stash, token, oldest) do
      drop(stash, token, oldest, overhead)
      oldest = first(stash .. ':order:' .. token)
    end
  end
end
