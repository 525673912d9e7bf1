-- Renews a replica's leases in a sorted set of expiry times, and returns those of any replica that have run out.
-- If no replica was heard for a while, Redis itself was down, so every replica gets one full lease to renew.
local function renew(leases, ids, length)
  local pulse = leases .. ':pulse'
  local heard = tonumber(db('HGET', pulse, 'heard'))
  if not heard or now - heard > length / 2 then
    db('HSET', pulse, 'amnesty', now + length)
  end
  db('HSET', pulse, 'heard', now)
  for _, id in ipairs(ids) do
    db('ZADD', leases, 'XX', 'GT', now + length, id)
  end
  if now < tonumber(db('HGET', pulse, 'amnesty')) then
    return {}
  end
  return db('ZRANGEBYSCORE', leases, '-inf', now)
end
