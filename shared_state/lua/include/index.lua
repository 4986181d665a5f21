-- The index of waiting jobs. An entry packs the job's class ('' until a replica has sorted it), its
-- `enqueued_at`, and for a job with a mutex that mutex and its place in the line.
--@include holds

local function read_entry(queue, id)
  local entry = call('HGET', $ENTRIES .. queue, id)
  if entry then return unpacked(entry) end
end

local function enter_class(queue, id, class)
  call('ZADD', $WAITING .. class, call('ZSCORE', $ORDER .. queue, id), id)
  touch('c' .. class)
  wake($WAKE_ALL)
end

local function leave_class(id, class)
  call('ZREM', $WAITING .. class, id)
  touch('c' .. class)
end

-- Members of a line sort by their place, which has a fixed width.
local PLACE_WIDTH = 28
local function line_member(queue, id, place)
  return place .. pack(queue, id)
end

-- Lets only a free mutex's first job be in its class.
local function advance_line(mutex)
  local first = call('HEXISTS', $MUTEX_HOLDERS, mutex) == 0 and call('ZRANGE', $MUTEX_LINE .. mutex, 0, 0)[1]
  local previous = call('HGET', $MUTEX_FIRSTS, mutex)
  if (first or false) == previous then return end
  if previous then
    local queue, id = unpacked(previous:sub(PLACE_WIDTH + 1))
    leave_class(id, (read_entry(queue, id)))
    end_hold(id, 'released')
    call('HDEL', $MUTEX_FIRSTS, mutex)
  end
  if first then
    local queue, id = unpacked(first:sub(PLACE_WIDTH + 1))
    enter_class(queue, id, (read_entry(queue, id)))
    call('HSET', $MUTEX_FIRSTS, mutex, first)
  end
end

local function leave_line(queue, id, mutex, place)
  call('ZREM', $MUTEX_LINE .. mutex, line_member(queue, id, place))
  advance_line(mutex)
end

-- Makes an indexed job available for offers, in the place that it had.
local function admit(queue, id)
  local class, _, mutex, place = read_entry(queue, id)
  if not class or class == '' then return end
  if not mutex then return enter_class(queue, id, class) end
  local member = line_member(queue, id, place)
  call('ZADD', $MUTEX_LINE .. mutex, 0, member)
  if call('HGET', $MUTEX_FIRSTS, mutex) == member then return enter_class(queue, id, class) end
  touch('c' .. class)
  advance_line(mutex)
end

local function shrink_class(class, amount)
  if call('HINCRBY', $CLASS .. class, 'total', 0 - amount) > 0 then return touch('c' .. class) end
  call('DEL', $CLASS .. class)
  call('DECR', $CLASS_COUNT)
  clear_holds({ class }, 'released')
  touch_gone('c' .. class)
end

local function unclassify(queue, id)
  local class, _, mutex, place = read_entry(queue, id)
  if not class or class == '' then return end
  if mutex then leave_line(queue, id, mutex, place) end
  leave_class(id, class)
  clear_holds({ id }, 'released')
  shrink_class(class, 1)
end

-- For a job that was enqueued again where it stood: its request may be another.
local function unsort(queue, id, stamp)
  unclassify(queue, id)
  call('HSET', $ENTRIES .. queue, id, pack('', stamp))
  call('SADD', $UNSORTED .. queue, id)
end

local function forget(queue, id)
  unclassify(queue, id)
  call('HDEL', $ENTRIES .. queue, id)
  call('ZREM', $ORDER .. queue, id)
  call('SREM', $UNSORTED .. queue, id)
end
