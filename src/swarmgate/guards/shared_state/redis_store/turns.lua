-- Writers that were refused as stale, and their turns. An agent's turn is the claim "turn:AGENT".
-- state:line    hash        the turn that each agent will get when it reads again
-- state:joined  sorted set  those agents, by when they were refused

local function next_ticket()
  return db('HINCRBY', 'state:counter', 'ticket', 1)
end

-- Returns whether a key of one list overlaps a key of the other. Each item of a list begins with its key.
local function any_overlap(some, others)
  local concrete, wild = {}, {}
  for _, other in ipairs(others) do
    if stem(other[1]) == other[1] then
      concrete[other[1]] = true
    else
      wild[#wild + 1] = other
    end
  end
  for _, one in ipairs(some) do
    if concrete[one[1]] then
      return true
    end
    for _, other in ipairs(stem(one[1]) == one[1] and wild or others) do
      if overlaps(one[1], other[1]) then
        return true
      end
    end
  end
  return false
end

local function leave_line(agent)
  db('HDEL', 'state:line', agent)
  db('ZREM', 'state:joined', agent)
end

local function join_line(write)
  local turn = {id = 'turn:' .. write.agent, ticket = next_ticket(), is_turn = true}
  turn.author, turn.wants, turn.basis = write.author, write.wants, write.basis
  db('HSET', 'state:line', write.agent, cmsgpack.pack(turn))
  db('ZADD', 'state:joined', now, write.agent)
  if db('ZCARD', 'state:joined') > limits.line then
    leave_line(first('state:joined'))
  end
end

-- Takes the agent out of the line, if it is there for one of these keys.
local function take_place(agent, keys)
  local packed = db('HGET', 'state:line', agent)
  local turn = packed and cmsgpack.unpack(packed)
  if turn and any_overlap(keys, turn.basis) then
    leave_line(agent)
    return turn
  end
end

local function end_turn(turn)
  if turn then
    drop_claim(turn)
    notify(turn.id)
  end
end
