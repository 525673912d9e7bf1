-- Keys, as ../keys.py defines them. Here a key is one string, with a dot after each segment.

local split = {}
local function segments(key)
  if not split[key] then
    local found = {}
    for segment in key:gmatch('([^.]*)%.') do
      found[#found + 1] = segment
    end
    split[key] = found
  end
  return split[key]
end

-- Returns the segments before the first wildcard. A literal segment never holds a star.
local function stem(key)
  local star = key:find('*', 1, true)
  return star and key:sub(1, star - 1) or key
end

-- Walks two keys side by side. The wildcards of the second stand for anything only with `both_ways`.
local function match(one, other, both_ways)
  local a, b, failed = segments(one), segments(other), {}
  local function from(i, j)
    local x, y, place = a[i], b[j], i * (#b + 2) + j
    if failed[place] then
      return false
    end
    failed[place] = true
    if x == '**' or (both_ways and y == '**') then
      return (x and from(i + 1, j)) or (y and from(i, j + 1)) or false
    elseif not x or not y then
      return x == y
    end
    return y ~= '**' and (x == y or x == '*' or (both_ways and y == '*')) and from(i + 1, j + 1)
  end
  return from(1, 1)
end

local function overlaps(one, other)
  return one == other or match(one, other, true)
end

local function covers(wide, narrow)
  return match(wide, narrow, false)
end
