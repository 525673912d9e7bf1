-- session:data:TOKEN    hash        each session, by id
-- session:level:ID      string      its log level, once it has set one
-- session:watches:ID    set         its subscriptions
-- session:used:TOKEN    sorted set  ids, by last use
-- session:active:TOKEN  sorted set  those of them that hold a slot
-- session:shares        sorted set  tokens, by how many sessions they have

local SHARES = 'session:shares'

local function mark_used(token, id, slots)
  db('ZADD', 'session:used:' .. token, now, id)
  db('ZREM', 'session:active:' .. token, id)
  db('ZREMRANGEBYRANK', 'session:active:' .. token, 0, -slots)
  db('ZADD', 'session:active:' .. token, now, id)
end

function op.close(token, id)
  if db('HDEL', 'session:data:' .. token, id) == 1 then
    db('ZREM', 'session:used:' .. token, id)
    db('ZREM', 'session:active:' .. token, id)
    db('DEL', 'session:level:' .. id)
    db('DEL', 'session:watches:' .. id)
    add_share(SHARES, token, -1)
    notify('session:' .. id)
  end
end

function op.open(token, id, idle, slots, refuses, most)
  db('ZREMRANGEBYSCORE', 'session:active:' .. token, '-inf', now - idle)
  if refuses and db('ZCARD', 'session:active:' .. token) >= slots then
    return false
  end
  if total_of(SHARES) >= most then
    local fullest = last(SHARES)
    op.close(fullest, first('session:used:' .. fullest))
  end
  db('HSET', 'session:data:' .. token, id, ARGV[2])
  add_share(SHARES, token, 1)
  mark_used(token, id, slots)
  return 1
end

function op.use(token, id, slots, lifetime)
  local used = tonumber(db('ZSCORE', 'session:used:' .. token, id))
  if used and now - used <= lifetime then
    mark_used(token, id, slots)
    local data = db('HGET', 'session:data:' .. token, id)
    return {data, db('GET', 'session:level:' .. id), db('SMEMBERS', 'session:watches:' .. id)}
  end
end

function op.save(token, id, level, added, removed)
  if db('HEXISTS', 'session:data:' .. token, id) == 0 then
    return
  end
  if level then
    db('SET', 'session:level:' .. id, level)
  end
  for command, uris in pairs({SADD = added, SREM = removed}) do
    for _, uri in ipairs(uris) do
      db(command, 'session:watches:' .. id, uri)
    end
  end
  notify('session:' .. id)
end

function op.census(token, idle)
  local active = db('ZCOUNT', 'session:active:' .. token, now - idle + 1, '+inf')
  return {active, db('ZCARD', 'session:used:' .. token) - active}
end

function op.sweep(idle, lifetime)
  for _, token in ipairs(db('ZRANGE', SHARES, 0, -1)) do
    db('ZREMRANGEBYSCORE', 'session:active:' .. token, '-inf', now - idle)
    for _, id in ipairs(db('ZRANGEBYSCORE', 'session:used:' .. token, '-inf', now - lifetime - 1)) do
      op.close(token, id)
    end
  end
end
