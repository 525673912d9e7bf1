-- What each agent has read, and which of those reads it should be told are stale.
-- A read is stored as its key with a prefix: 'c' if it is complete and so covers other keys, and otherwise 'p'.
-- state:reads:AGENT     sorted set  reads, oldest first
-- state:versions:AGENT  hash        the version of each read
-- state:complete:AGENT  index       the keys of its complete reads
-- state:untold:AGENT    hash        the author of each change that it has not heard of
-- state:views           sorted set  agents, the longest idle first
-- state:fresh           index       keys that somebody has read since they changed; state:readers:KEY says who

local function unwatch(agent, key)
  db('HDEL', 'state:untold:' .. agent, key)
  if db('SREM', 'state:readers:' .. key, agent) == 1 and db('EXISTS', 'state:readers:' .. key) == 0 then
    index_remove('state:fresh', key)
  end
end

local function drop_oldest_read(agent)
  local reads = 'state:reads:' .. agent
  local read = db('ZPOPMIN', reads)[1]
  local key, is_complete = read:sub(2), read:sub(1, 1) == 'c'
  db('HDEL', 'state:versions:' .. agent, read)
  db('HINCRBY', 'state:counter', 'reads', -1)
  if is_complete then
    index_remove('state:complete:' .. agent, key)
  end
  if not db('ZSCORE', reads, (is_complete and 'p' or 'c') .. key) then
    unwatch(agent, key)
  end
  if db('EXISTS', reads) == 0 then
    db('ZREM', 'state:views', agent)
  end
end

-- Returns the version in the last reply that showed the key, even if an earlier one was newer: the agent may use
-- either.
local function version_read(agent, key)
  local reads, read = 'state:reads:' .. agent, 'p' .. key
  local latest = stem(key) == key and tonumber(db('ZSCORE', reads, read))
  for _, wide in ipairs(overlapping('state:complete:' .. agent, key)) do
    local order = tonumber(db('ZSCORE', reads, 'c' .. wide))
    if covers(wide, key) and order > (latest or 0) then
      read, latest = 'c' .. wide, order
    end
  end
  return latest and tonumber(db('HGET', 'state:versions:' .. agent, read)) or false
end

local function observe(agent, key, read_at, is_complete)
  local read, order = (is_complete and 'c' or 'p') .. key, db('HINCRBY', 'state:counter', 'order', 1)
  local total = db('HINCRBY', 'state:counter', 'reads', db('ZADD', 'state:reads:' .. agent, order, read))
  db('HSET', 'state:versions:' .. agent, read, read_at)
  db('ZADD', 'state:views', order, agent)
  unwatch(agent, key)
  if is_complete then
    index_put('state:complete:' .. agent, key, 0)
    for _, other in ipairs(db('HKEYS', 'state:untold:' .. agent)) do
      if covers(key, other) then
        db('HDEL', 'state:untold:' .. agent, other)
      end
    end
  end
  local author = changed_since(key, read_at)
  if author then
    db('HSET', 'state:untold:' .. agent, key, author)
  else
    db('SADD', 'state:readers:' .. key, agent)
    index_put('state:fresh', key, 0)
  end
  if db('ZCARD', 'state:reads:' .. agent) > limits.reads_per_agent then
    drop_oldest_read(agent)
  elseif total > limits.reads then
    drop_oldest_read(first('state:views'))
  end
end

local function tell_readers(key, author)
  for _, read in ipairs(overlapping('state:fresh', key)) do
    for _, agent in ipairs(db('SMEMBERS', 'state:readers:' .. read)) do
      db('HSET', 'state:untold:' .. agent, read, author)
    end
    db('DEL', 'state:readers:' .. read)
    index_remove('state:fresh', read)
  end
end
