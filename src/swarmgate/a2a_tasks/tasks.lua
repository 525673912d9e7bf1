-- A task's NAME is "TOKEN:ID". Its *row* is {data, updated, what has become of it since, the count of its updates}.
-- task:one:NAME       hash        its row, and what it is found by
-- task:updates:NAME   list        its latest rows, once it has been followed
-- task:commands:NAME  list        answers, or '' to cancel
-- task:by:TOKEN:CONTEXT:STATE  sorted set  ids, by update; an empty CONTEXT or STATE stands for any
-- task:open:TOKEN     set         ids
-- task:final:TOKEN    sorted set  ids, by update
-- task:shares         sorted set  tokens, by the bytes of their final tasks
-- task:leases         sorted set  names of open tasks, by expiry

local limits = table.remove(arguments)
local SHARES, LEASES = 'task:shares', 'task:leases'
local CATCH_UP = 60000  -- Readers have this many milliseconds to fetch the updates of a task that has ended.

local function one(token, id)
  return 'task:one:' .. token .. ':' .. id
end

local function is_open(token, id)
  return db('SISMEMBER', 'task:open:' .. token, id) == 1
end

local function row(token, id)
  local found = db('HMGET', one(token, id), 'data', 'updated', 'since', 'count')
  return found[1] and found
end

local function listings(token, id)
  local context, state = unpack(db('HMGET', one(token, id), 'context', 'state'))
  local by = 'task:by:' .. token .. ':'
  return state and {by .. ':', by .. context .. ':', by .. ':' .. state, by .. context .. ':' .. state} or {}
end

local function unlist(token, id)
  for _, listing in ipairs(listings(token, id)) do
    db('ZREM', listing, id)
  end
end

local function drop(token, id)
  unlist(token, id)
  add_share(SHARES, token, -tonumber(db('HGET', one(token, id), 'size')))
  db('ZREM', 'task:final:' .. token, id)
  db('DEL', one(token, id))
end

local function expire(token)
  for _, id in ipairs(db('ZRANGEBYSCORE', 'task:final:' .. token, '-inf', now - limits.lifetime)) do
    drop(token, id)
  end
end

local function update(token, id, updated, is_final, ...)
  local name = token .. ':' .. id
  unlist(token, id)
  db('HSET', one(token, id), 'updated', updated, ...)
  db('HINCRBY', one(token, id), 'count', 1)
  for _, listing in ipairs(listings(token, id)) do
    db('ZADD', listing, updated, id)
  end
  if db('HEXISTS', one(token, id), 'followed') == 1 then
    db('RPUSH', 'task:updates:' .. name, cmsgpack.pack(row(token, id)))
    db('LTRIM', 'task:updates:' .. name, -limits.backlog, -1)
    notify('task:' .. name)
  end
  if is_final then
    db('PEXPIRE', 'task:updates:' .. name, CATCH_UP)
    db('DEL', 'task:commands:' .. name)
    db('SREM', 'task:open:' .. token, id)
    db('ZREM', LEASES, name)
    db('ZADD', 'task:final:' .. token, updated, id)
    add_share(SHARES, token, db('HGET', one(token, id), 'size'))
    if db('HEXISTS', one(token, id), 'erased') == 1 then
      drop(token, id)
    end
    while total_of(SHARES) > limits.room do
      drop(last(SHARES), first('task:final:' .. last(SHARES)))
    end
  end
end

function op.publish(token, id, task)
  if is_open(token, id) then
    update(token, id, task.updated, task.is_final, 'data', ARGV[2], 'since', '',
      'context', task.context, 'state', task.state, 'asked', task.asked, 'size', task.size, 'trace', task.trace)
  end
end

function op.open(token, id, task)
  if db('SCARD', 'task:open:' .. token) < limits.per_token then
    db('SADD', 'task:open:' .. token, id)
    db('ZADD', LEASES, now + limits.lease, token .. ':' .. id)
    op.publish(token, id, task)
    return 1
  end
end

function op.restore(token, id, task)
  if not row(token, id) then
    db('SADD', 'task:open:' .. token, id)
    op.publish(token, id, task)
  end
end

function op.erase(tokens, trace)
  local is_named = {}
  for _, token in ipairs(tokens) do
    is_named[token] = true
  end
  local function is_covered(token, id)
    return is_named[token] or (trace and db('HGET', one(token, id), 'trace') == trace)
  end
  for _, name in ipairs(db('ZRANGE', LEASES, 0, -1)) do
    local token, id = name:match('([^:]*):(.*)')
    if is_covered(token, id) then
      db('HSET', one(token, id), 'erased', 1)
    end
  end
  for _, token in ipairs(trace and db('ZRANGE', SHARES, 0, -1) or tokens) do
    for _, id in ipairs(db('ZRANGE', 'task:final:' .. token, 0, -1)) do
      if is_covered(token, id) then
        drop(token, id)
      end
    end
  end
end

function op.get(token, id)
  expire(token)
  return row(token, id)
end

function op.find(token, context, state, since, before, before_id, count)
  expire(token)
  local listing, rows = 'task:by:' .. token .. ':' .. context .. ':' .. state, {}
  local skipped = before and db('ZCOUNT', listing, before + 1, '+inf') or 0
  for _, id in ipairs(before and db('ZRANGEBYSCORE', listing, before, before) or {}) do
    skipped = skipped + (id >= before_id and 1 or 0)
  end
  local matching = db('ZCOUNT', listing, since, '+inf')
  local stop = math.min(skipped + count, matching)
  for place, id in ipairs(stop > skipped and db('ZREVRANGE', listing, skipped, stop - 1) or {}) do
    rows[place] = row(token, id)
  end
  return {rows, matching}
end

function op.follow(token, id)
  if is_open(token, id) then
    db('HSET', one(token, id), 'followed', 1)
  end
  return op.get(token, id)
end

function op.updates(token, id, had)
  local updates, rows = 'task:updates:' .. token .. ':' .. id, {}
  local latest = db('LINDEX', updates, -1)
  local count = latest and tonumber(cmsgpack.unpack(latest)[4]) or 0
  if count <= had then
    return is_open(token, id) and 'waiting' or {row(token, id) or nil}
  end
  for place, packed in ipairs(db('LRANGE', updates, had - count, -1)) do
    rows[place] = cmsgpack.unpack(packed)
  end
  return rows
end

local function command(token, id, answers)
  local name = token .. ':' .. id
  if answers ~= '' or db('LINDEX', 'task:commands:' .. name, -1) ~= '' then
    db('RPUSH', 'task:commands:' .. name, answers)
    notify('command:' .. name)
  end
end

function op.answer(token, id, asked, working)
  if is_open(token, id) and db('HGET', one(token, id), 'asked') == asked then
    update(token, id, now, false, 'since', 'answered', 'state', working, 'asked', '')
    command(token, id, ARGV[2])
    return 1
  end
end

function op.cancel(token, id)
  if is_open(token, id) then
    command(token, id, '')
  end
end

-- Commands are read by index, so a lost reply loses none. If the task is no longer open, its runner must cancel.
function op.command(token, id, place)
  local answers = is_open(token, id) and db('LINDEX', 'task:commands:' .. token .. ':' .. id, place)
  return is_open(token, id) and not answers and 'waiting' or {answers or ''}
end

function op.take_reads(token, id)
  expire(token)
  if db('ZSCORE', 'task:final:' .. token, id) and db('HGET', one(token, id), 'since') == '' then
    local before = row(token, id)
    db('HSET', one(token, id), 'since', 'taken')
    return before
  end
end

function op.sweep()
  for _, token in ipairs(db('ZRANGE', SHARES, 0, -1)) do
    expire(token)
  end
end

function op.renew(names, failed)
  for _, name in ipairs(renew(LEASES, names, limits.lease)) do
    local token, id = name:match('([^:]*):(.*)')
    update(token, id, now, true, 'since', 'lost', 'state', failed, 'asked', '')
  end
end
