-- How much of a bounded table each token takes up, so that the one with most can be made to give way.
local function add_share(shares, token, amount)
  if tonumber(db('ZINCRBY', shares, amount, token)) <= 0 then
    db('ZREM', shares, token)
  end
  db('INCRBY', shares .. ':total', amount)
end

local function total_of(shares)
  return tonumber(db('GET', shares .. ':total')) or 0
end
