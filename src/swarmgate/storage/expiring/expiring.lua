-- The operations of `ExpiringStore`. STORE is the name of one such store.
-- STORE:values:TOKEN   hash        each value, by key
-- STORE:order:TOKEN    sorted set  keys, oldest first
-- STORE:expires:TOKEN  hash        when each key expires
-- STORE:shares         sorted set  tokens, by their bytes

local function drop(store, token, key, overhead)
  local size = db('HSTRLEN', store .. ':values:' .. token, key) + overhead
  db('HDEL', store .. ':values:' .. token, key)
  db('HDEL', store .. ':expires:' .. token, key)
  db('ZREM', store .. ':order:' .. token, key)
  add_share(store .. ':shares', token, -size)
end

local function is_live(store, token, key)
  return (tonumber(db('HGET', store .. ':expires:' .. token, key)) or 0) > now
end

function op.put(store, token, keys, lifetime, max_bytes, overhead)
  local shares = store .. ':shares'
  for index, key in ipairs(keys) do
    local value, old = ARGV[index + 1], db('HGET', store .. ':values:' .. token, key)
    if old then
      value = old == value and value or ''
      drop(store, token, key, overhead)
    end
    db('HSET', store .. ':values:' .. token, key, value)
    db('HSET', store .. ':expires:' .. token, key, now + lifetime)
    db('ZADD', store .. ':order:' .. token, db('INCR', store .. ':count'), key)
    add_share(shares, token, #value + overhead)
  end
  while total_of(shares) > max_bytes do
    local fullest = last(shares)
    drop(store, fullest, first(store .. ':order:' .. fullest), overhead)
  end
end

function op.get(store, token, keys)
  local values = {}
  for index, key in ipairs(keys) do
    values[index] = is_live(store, token, key) and db('HGET', store .. ':values:' .. token, key)
  end
  return values
end

function op.sweep(store, overhead)
  for _, token in ipairs(db('ZRANGE', store .. ':shares', 0, -1)) do
    local oldest = first(store .. ':order:' .. token)
    while oldest and not is_live(store, token, oldest) do
      drop(store, token, oldest, overhead)
      oldest = first(store .. ':order:' .. token)
    end
  end
end
