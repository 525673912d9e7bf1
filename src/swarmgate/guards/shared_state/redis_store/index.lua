-- An index of the keys that may overlap a given key. Keys overlap only if one's stem is a prefix of the other's.
-- INDEX             sorted set  all of its keys, by a score that the caller chooses
-- INDEX:wild:STEM   sorted set  the keys with wildcards and this stem
-- INDEX:under:STEM  sorted set  the keys whose stem is longer and begins with STEM

local PAGE = 50

local function groups_above(index, kind, start)
  local found, path = {}, ''
  for _, segment in ipairs(segments(start)) do
    found[#found + 1] = index .. kind .. path
    path = path .. segment .. '.'
  end
  return found
end

local function groups_holding(index, key)
  local start = stem(key)
  local found = groups_above(index, ':under:', start)
  found[#found + 1] = index
  if start ~= key then
    found[#found + 1] = index .. ':wild:' .. start
  end
  return found
end

local function index_put(index, key, score)
  for _, group in ipairs(groups_holding(index, key)) do
    db('ZADD', group, score, key)
  end
end

local function index_remove(index, key)
  for _, group in ipairs(groups_holding(index, key)) do
    db('ZREM', group, key)
  end
end

-- Calls `visit` with each key that overlaps `key` and has a score over `above`, until it returns something.
local function search(index, key, above, visit)
  local start = stem(key)
  local score = tonumber(db('ZSCORE', index, start))
  local found = score and score > above and overlaps(key, start) and visit(start)
  if found then
    return found
  end
  local groups = groups_above(index, ':wild:', start)
  groups[#groups + 1] = index .. ':wild:' .. start
  if start ~= key then
    groups[#groups + 1] = index .. ':under:' .. start
  end
  for _, group in ipairs(groups) do
    local count = db('ZCOUNT', group, above + 1, '+inf')
    for from = 0, count - 1, PAGE do
      for _, other in ipairs(db('ZREVRANGE', group, from, math.min(from + PAGE, count) - 1)) do
        found = overlaps(key, other) and visit(other)
        if found then
          return found
        end
      end
    end
  end
end

local function overlapping(index, key)
  local found = {}
  search(index, key, -1, function(other)
    found[#found + 1] = other
  end)
  return found
end
