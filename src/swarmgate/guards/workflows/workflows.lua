-- The operations of `WorkflowStore`. A run is one agent's progress through one workflow, named "AGENT WORKFLOW".
-- gate:states:AGENT  hash        the state of each of its workflows
-- gate:moved:TOKEN   sorted set  runs, by their latest move
-- gate:shares        sorted set  tokens, by how many runs they have
-- gate:queue:RUN     sorted set  waiting calls, in order
-- gate:running:RUN   set         calls that were let through; gate:moving:RUN exists if they will change the state
-- gate:calls         hash        the run of each call
-- gate:leases        sorted set  calls, by expiry

local SHARES, LEASES = 'gate:shares', 'gate:leases'

local function forget_state(token, run)
  if db('ZREM', 'gate:moved:' .. token, run) == 1 then
    local agent, workflow = run:match('(%S+) (.*)')
    db('HDEL', 'gate:states:' .. agent, workflow)
    add_share(SHARES, token, -1)
  end
end

local function notify_next(run)
  local head = first('gate:queue:' .. run)
  if head then
    notify(head)
  end
end

function op.drop(id)
  local run = db('HGET', 'gate:calls', id)
  if not run then
    return false
  end
  db('HDEL', 'gate:calls', id)
  db('ZREM', LEASES, id)
  db('ZREM', 'gate:queue:' .. run, id)
  db('SREM', 'gate:running:' .. run, id)
  if db('EXISTS', 'gate:running:' .. run) == 0 then
    db('DEL', 'gate:moving:' .. run)
  end
  notify_next(run)
  return true
end

-- `after` maps each state of the workflow to where the call leads from it, or to false if it is not allowed there.
-- Returns 'waiting', false if time has run out, or {whether it may pass, the state}.
function op.enter(id, agent, workflow, initial, after, lease, is_last)
  local run = agent .. ' ' .. workflow
  if db('HSETNX', 'gate:calls', id, run) == 1 then
    db('ZADD', 'gate:queue:' .. run, db('INCR', 'gate:count'), id)
    db('ZADD', LEASES, now + lease, id)
  end
  if first('gate:queue:' .. run) == id and db('EXISTS', 'gate:moving:' .. run) == 0 then
    local state = db('HGET', 'gate:states:' .. agent, workflow)
    if not state or after[state] == nil then  -- The connector's workflow may have changed.
      state = initial
    end
    if not after[state] then
      op.drop(id)
      return {0, state}
    end
    local moves = after[state] ~= state
    if not moves or db('EXISTS', 'gate:running:' .. run) == 0 then
      db('ZREM', 'gate:queue:' .. run, id)
      db('SADD', 'gate:running:' .. run, id)
      if moves then
        db('SET', 'gate:moving:' .. run, id)
      else
        notify_next(run)
      end
      return {1, state}
    end
  end
  if not is_last then
    return 'waiting'
  end
  op.drop(id)
end

local function move(max_states, token, agent, workflow, leads_to)
  local run = agent .. ' ' .. workflow
  forget_state(token, run)
  if total_of(SHARES) >= max_states then
    local fullest = last(SHARES)
    forget_state(fullest, first('gate:moved:' .. fullest))
  end
  db('HSET', 'gate:states:' .. agent, workflow, leads_to)
  db('ZADD', 'gate:moved:' .. token, db('INCR', 'gate:count'), run)
  add_share(SHARES, token, 1)
end

-- A call whose lease has expired does not change the state, since later steps may have been taken.
function op.leave(id, token, agent, workflow, leads_to, max_states)
  if op.drop(id) and leads_to then
    move(max_states, token, agent, workflow, leads_to)
  end
end

function op.restore(places, max_states)
  for _, place in ipairs(places) do
    move(max_states, unpack(place))
  end
end

function op.forget(token, agent)
  for _, workflow in ipairs(db('HKEYS', 'gate:states:' .. agent)) do
    forget_state(token, agent .. ' ' .. workflow)
  end
end

function op.renew(ids, lease)
  for _, id in ipairs(renew(LEASES, ids, lease)) do
    op.drop(id)
  end
end
