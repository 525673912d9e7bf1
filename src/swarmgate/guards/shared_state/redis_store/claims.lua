-- Who holds or waits for which keys. A claim is granted whole or not at all, so there is no deadlock.
-- It is a write's holds, or the turn that reserves the same keys for a writer that is reading again.
-- state:claims         hash        each claim, by id
-- state:claimed        index       the keys that are held or waited for
-- state:wanted:KEY     sorted set  its claims: those granted, then the waiting ones by ticket
-- state:exclusive:KEY  sorted set  the same, of the exclusive ones alone
-- state:leases         sorted set  claims, by expiry

local LEASES = 'state:leases'

local function load_claim(id)
  local packed = db('HGET', 'state:claims', id)
  return packed and cmsgpack.unpack(packed)
end

local function save_claim(claim)
  db('HSET', 'state:claims', claim.id, cmsgpack.pack(claim))
  local place = claim.granted and '-inf' or claim.ticket
  for _, want in ipairs(claim.wants) do
    db('ZADD', 'state:wanted:' .. want[1], place, claim.id)
    if want[2] then
      db('ZADD', 'state:exclusive:' .. want[1], place, claim.id)
    end
  end
end

local function add_claim(claim)
  save_claim(claim)
  db('ZADD', LEASES, now + limits.lease, claim.id)
  for _, want in ipairs(claim.wants) do
    index_put('state:claimed', want[1], 0)
  end
end

-- Shows `visit` each set of claims that cannot be held along with this one, until it returns something.
local function search_rivals(claim, visit)
  for _, want in ipairs(claim.wants) do
    local found = search('state:claimed', want[1], -1, function(key)
      return visit((want[2] and 'state:wanted:' or 'state:exclusive:') .. key, want[1])
    end)
    if found then
      return found
    end
  end
end

-- {key, id} of a rival that is granted or ahead.
local function obstacle(claim)
  return search_rivals(claim, function(rivals, key)
    for _, id in ipairs(db('ZRANGEBYSCORE', rivals, '-inf', claim.ticket - 1, 'LIMIT', 0, 2)) do
      if id ~= claim.id then
        return {key, id}
      end
    end
  end)
end

-- Grants a claim if nothing is in its way. Returns whether its waiter has news, which a write gone stale also has.
local function decide(claim)
  if obstacle(claim) then
    return not claim.is_turn and #conflicts_of(claim.basis) > 0
  end
  claim.granted = true
  save_claim(claim)
  if claim.is_turn then
    db('ZADD', LEASES, now + limits.turn_length, claim.id)
  end
  return true
end

local function drop_claim(claim)
  db('HDEL', 'state:claims', claim.id)
  db('ZREM', LEASES, claim.id)
  for _, want in ipairs(claim.wants) do
    db('ZREM', 'state:exclusive:' .. want[1], claim.id)
    db('ZREM', 'state:wanted:' .. want[1], claim.id)
    if db('EXISTS', 'state:wanted:' .. want[1]) == 0 then
      index_remove('state:claimed', want[1])
    end
  end
  local waiting, listed = {}, {}
  search_rivals(claim, function(rivals)
    for _, id in ipairs(db('ZRANGEBYSCORE', rivals, '(-inf', '+inf')) do
      if not listed[id] then
        listed[id], waiting[#waiting + 1] = true, load_claim(id)
      end
    end
  end)
  table.sort(waiting, function(a, b)
    return a.ticket < b.ticket
  end)
  for _, other in ipairs(waiting) do
    if decide(other) then
      ring(other.id)
    end
  end
end
