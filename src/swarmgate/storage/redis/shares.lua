-- Counts how much of a bounded table each token uses, so that a full table can evict from the one that uses most.
local function add_share(shares, token, amount)
  if tonumber(db('ZINCRBY', shares, amount, token)) <= 0 then
    db('ZREM', shares, token)
  end
  db('INCRBY', shares .. ':total', amount)
end

local function total_of(shares)
  return tonumber(db('GET', shares .. ':total')) or 0
end
