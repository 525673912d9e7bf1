-- The operations of `Broadcast`.
local STREAM = 'broadcast:stream'    -- messages to all, with the ids 1-NUMBER
local STATE = 'broadcast:state'      -- the last `number`, and an `epoch` that lasts as long as Redis keeps its data
local PRESENT = 'broadcast:present'  -- the time until which each replica counts as present
local INBOX = 'broadcast:inbox:'     -- a list of messages to one replica, with its bytes under `size:`
local SIZE = 'broadcast:size:'

local function others()
  local found = {}
  for _, name in ipairs(db('ZRANGEBYSCORE', PRESENT, now, '+inf')) do
    if name ~= replica then
      found[#found + 1] = name
    end
  end
  return found
end

local function head()
  local number = tonumber(db('HGET', STATE, 'number'))
  if not number then
    db('DEL', STREAM)  -- Its ids would be ahead of the new numbers.
  end
  return number or 0
end

function op.post(max_length)
  local number = head() + 1
  db('HSET', STATE, 'number', number)
  db('XADD', STREAM, 'MAXLEN', max_length, string.format('1-%d', number), 'from', replica, 'message', ARGV[2])
  notify('broadcast')
  return others()
end

function op.send(to, lease, max_bytes)
  if tonumber(db('ZSCORE', PRESENT, to) or 0) < now or tonumber(db('GET', SIZE .. to) or 0) >= max_bytes then
    return 0
  end
  db('RPUSH', INBOX .. to, ARGV[2])
  db('INCRBY', SIZE .. to, #ARGV[2])
  for _, key in ipairs({INBOX .. to, SIZE .. to}) do
    db('PEXPIRE', key, math.ceil(2 * lease / 1000))
  end
  notify('inbox:' .. to)
  return 1
end

function op.read(lease, known_epoch, position, new_epoch)
  db('ZREMRANGEBYSCORE', PRESENT, '-inf', now)
  db('ZADD', PRESENT, now + lease, replica)
  db('HSETNX', STATE, 'epoch', new_epoch)
  local epoch, number, messages, gap = db('HGET', STATE, 'epoch'), head(), {}, false
  if known_epoch then
    local from = epoch == known_epoch and position or 0
    local entries = db('XRANGE', STREAM, string.format('1-%d', from + 1), '+')
    gap = epoch ~= known_epoch or #entries ~= number - from
    for _, entry in ipairs(entries) do
      if entry[2][2] ~= replica then
        messages[#messages + 1] = entry[2][4]
      end
    end
  end
  for _, message in ipairs(db('LRANGE', INBOX .. replica, 0, -1)) do
    messages[#messages + 1] = message
  end
  db('DEL', INBOX .. replica)
  db('DEL', SIZE .. replica)
  return {epoch, number, gap and 1 or 0, messages, others()}
end

function op.count()
  return #others()
end

function op.leave()
  db('ZREM', PRESENT, replica)
end
