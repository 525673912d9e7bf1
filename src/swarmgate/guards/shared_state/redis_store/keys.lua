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

local function overlaps(one, other)
  if one == other then
    return true
  end
  local a, b, failed = segments(one), segments(other), {}
  local function from(i, j)
    local x, y, place = a[i], b[j], i * (#b + 2) + j
    if failed[place] then
      return false
    end
    failed[place] = true
    if x == '**' or y == '**' then
      return (x and from(i + 1, j)) or (y and from(i, j + 1)) or false
    elseif not x or not y then
      return x == y
    end
    return (x == y or x == '*' or y == '*') and from(i + 1, j + 1)
  end
  return from(1, 1)
end

local function covers(wide, narrow)
  local a, b, failed = segments(wide), segments(narrow), {}
  local function from(i, j)
    local x, y, place = a[i], b[j], i * (#b + 2) + j
    if failed[place] then
      return false
    end
    failed[place] = true
    if x == '**' then
      return from(i + 1, j) or (y and from(i, j + 1)) or false
    elseif not x or not y then
      return x == y
    end
    return y ~= '**' and (x == y or x == '*') and from(i + 1, j + 1)
  end
  return from(1, 1)
end
