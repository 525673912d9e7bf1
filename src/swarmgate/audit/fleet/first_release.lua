-- Shuts out a 0.1.0 replica that reaches Redis, even if it has not read the database since it was migrated.
-- It asks `budget:open` before it sends any call, and `audit:sealer` before it seals. Later releases keep that state
-- under other names, and leave a string under these, on which its scripts fail. So it refuses each call and never
-- seals, while the records of its refusals still reach the stream.
local function shut_out_first_release()
  if db('TYPE', 'budget:open').ok == 'zset' then  -- A breaker that opened while PostgreSQL was down is only here.
    db('ZUNIONSTORE', 'budget:breakers', 2, prefix .. 'budget:breakers', prefix .. 'budget:open', 'AGGREGATE', 'MAX')
  end
  for _, key in ipairs({'budget:open', 'audit:sealer'}) do
    if db('TYPE', key).ok ~= 'string' then
      db('SET', key, 'A newer release serves this fleet.')
    end
  end
end
