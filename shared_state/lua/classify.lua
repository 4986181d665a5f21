-- Puts jobs that `follow` reported into their classes, unless they have changed since.
-- Input: replica, queue, and classes, each with its id, facts, request, gang, rank, and jobs with their stamps and mutexes.
--@include index
local queue = input.queue
local entries = $ENTRIES .. queue

local function open_class(class)
  if call('EXISTS', $CLASS .. class.id) == 1 then return class end
  if class ~= input.overflow and tonumber(call('GET', $CLASS_COUNT) or 0) >= $MAX_CLASSES then
    return open_class(input.overflow)
  end
  call('HSET', $CLASS .. class.id, 'facts', class.facts, 'request', class.request, 'gang', class.gang)
  call('INCR', $CLASS_COUNT)
  return class
end

local has_replacements = false
for _, batch in ipairs(input.classes) do
  local stored = call('HMGET', entries, unpack(batch.jobs))
  local orders = call('ZMSCORE', $ORDER .. queue, unpack(batch.jobs))
  local class, sorted, fields, scores, in_lines = nil, {}, {}, {}, {}
  for i, id in ipairs(batch.jobs) do
    local stamp, mutex = batch.stamps[i], batch.mutexes[id]
    if stored[i] == pack('', stamp) then
      class = class or open_class(batch)
      local n = #sorted + 1
      sorted[n], fields[2 * n - 1] = id, id
      if mutex and class == batch then
        fields[2 * n] = pack(class.id, stamp, mutex, batch.rank .. string.format('%017d', orders[i] + 4e15))
        in_lines[#in_lines + 1] = id
      else
        fields[2 * n] = pack(class.id, stamp)
        scores[#scores + 1] = orders[i]
        scores[#scores + 1] = id
      end
    end
  end
  -- The replica may have counted on these jobs already.
  if class ~= batch then
    if call('EXISTS', $CLASS .. batch.id) == 1 then touch('c' .. batch.id) else touch_gone('c' .. batch.id) end
  end
  if class then
    call('HSET', entries, unpack(fields))
    call('SREM', $UNSORTED .. queue, unpack(sorted))
    call('HINCRBY', $CLASS .. class.id, 'total', #sorted)
    touch('c' .. class.id)
    if batch.rank:sub(1, 1) == '0' then
      call('SREM', $UNSORTED_REPLACEMENTS, unpack(sorted))
      has_replacements = true
    end
    local waiting = $WAITING .. class.id
    local head = call('ZRANGE', waiting, 0, 0)[1]
    if #scores > 0 then call('ZADD', waiting, unpack(scores)) end
    -- More jobs behind a class's first change nothing for the other replicas, unless they start as one.
    if class.gang ~= '' or not head or call('ZRANGE', waiting, 0, 0)[1] ~= head then wake($WAKE_ALL) end
    for _, id in ipairs(in_lines) do admit(queue, id) end
  end
end
finish()
if has_replacements then call('SET', $REPLACEMENT_VERSION, call('GET', $VERSION), 'EX', 10) end
