-- The operations of `StateStore`, which ../store/interface.py describes.

-- A replica that knew an earlier epoch shows that holds may have been lost. So once in an epoch, every key is held
-- for one lease, in which replicas restore the holds of their writes in flight.
if 0 < seen_before and seen_before < epoch and tonumber(db('HGET', 'state:counter', 'barred')) ~= epoch then
  db('HSET', 'state:counter', 'barred', epoch)
  add_claim({id = 'barrier', author = '', wants = {{'**.', true}}, granted = true})
end

-- Returns 'waiting', or {version}, followed by the ticket and the time left of a turn that the agent now has.
function op.await_turn(agent, keys, is_last)
  local turn = load_claim('turn:' .. agent)
  if not turn or not any_overlap(keys, turn.basis) then
    return {version}
  elseif turn.granted then
    return {version, turn.ticket, tonumber(db('ZSCORE', LEASES, turn.id)) - now}
  elseif not is_last then
    db('ZADD', LEASES, now + limits.lease, turn.id)  -- A waiting reader asks again at every renewal.
    return 'waiting'
  end
  end_turn(turn)
  return {version}
end

function op.begin_read(agent, keys)
  local turn = take_place(agent, keys)
  if turn then
    end_turn(load_claim(turn.id))
    add_claim(turn)
    try_grant(turn)
  end
  return op.await_turn(agent, keys, false)
end

function op.end_turn(agent, ticket)
  local turn = load_claim('turn:' .. agent)
  end_turn(turn and turn.ticket == ticket and turn)
end

function op.basis(agent, keys)
  local versions = {}
  for index, key in ipairs(keys) do
    versions[index] = version_read(agent, key)
  end
  return versions
end

-- Returns 'waiting', {'held', version}, {'stale', conflicts}, {'busy', conflict}, or {'lost'} if the claim has gone.
local function verdict(claim, is_last)
  local conflicts = conflicts_of(claim.basis)
  if #conflicts > 0 then
    join_line(claim)
    drop_claim(claim)
    return {'stale', conflicts}
  elseif claim.granted or try_grant(claim) then
    take_place(claim.agent, claim.basis)
    claim.is_held = true
    db('HSET', 'state:claims', claim.id, cmsgpack.pack(claim))
    return {'held', version}
  elseif not is_last then
    return 'waiting'
  end
  local key, id = unpack(blocker(claim))
  local author = load_claim(id).author
  drop_claim(claim)
  return {'busy', {key, author}}
end

function op.hold(claim)
  local turn = load_claim('turn:' .. claim.agent)
  turn = turn and any_overlap(claim.wants, turn.wants) and turn
  -- The write takes its turn's place in one step. A granted turn is ahead even of those who joined earlier.
  claim.ticket = turn and (turn.granted and -turn.ticket or turn.ticket) or next_ticket()
  add_claim(claim)
  end_turn(turn)
  return verdict(load_claim(claim.id), false)
end

function op.await_hold(id, is_last)
  local claim = load_claim(id)
  return claim and verdict(claim, is_last) or {'lost'}
end

-- Grants a lost claim again, even if another now has its keys, because the write has already been let through.
function op.restore(claim)
  claim.granted, claim.is_held = true, true
  add_claim(claim)
end

local function change(keys, author)
  bump(keys, author)
  for _, key in ipairs(keys) do
    tell_readers(key, author)
  end
end

-- A sent write changes its keys even if it lost its holds meanwhile. Only one that kept them gets the new version.
function op.release(id, sent, keys, author)
  local claim = load_claim(id)
  if sent then
    change(keys, author)
  end
  if claim then
    drop_claim(claim)
  end
  return claim and sent and version
end

function op.observe(agent, seen)
  for _, each in ipairs(seen) do
    observe(agent, unpack(each))
  end
end

function op.has_notices(agent)
  return db('EXISTS', 'state:untold:' .. agent)
end

function op.take_notices(agent)
  local untold = db('HGETALL', 'state:untold:' .. agent)
  db('DEL', 'state:untold:' .. agent)
  return untold
end

function op.stale(agent, latest)
  local basis = {}
  for index, read in ipairs(db('ZREVRANGE', 'state:reads:' .. agent, 0, latest - 1)) do
    basis[index] = {read:sub(2), tonumber(db('HGET', 'state:versions:' .. agent, read))}
  end
  return conflicts_of(basis)
end

function op.forget(agent)
  for _ = 1, db('ZCARD', 'state:reads:' .. agent) do
    drop_oldest_read(agent)
  end
  leave_line(agent)
  end_turn(load_claim('turn:' .. agent))
end

function op.sweep(line_wait)
  for _, agent in ipairs(db('ZRANGEBYSCORE', 'state:joined', '-inf', now - line_wait - 1)) do
    leave_line(agent)
  end
end

-- Returns the version, and whether each claim still exists. An expired hold counts as written, since its replica may
-- have sent the write before it went silent.
function op.renew(ids)
  for _, id in ipairs(renew(LEASES, ids, limits.lease)) do
    local claim = load_claim(id)
    if claim.is_held then
      change(claim.changes, claim.author)
    end
    drop_claim(claim)
    notify(id)
  end
  for index, id in ipairs(ids) do
    ids[index] = db('HEXISTS', 'state:claims', id)
  end
  return {version, ids}
end
