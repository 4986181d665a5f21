-- Brings a queue's index in line with RQ's list, a bounded step at a time.
-- RQ only pushes at the ends, so the index is one run of the list with new ids on either side of it.
-- Input: queue, and optionally `audit`, a counter that picks a stretch to compare id by id.
-- Returns whether more is to do, the list's length, and the facts of jobs that need a class.
--@include index
--@include list
--@include facts
-- Workers wait while this runs, and a million entries make every write slower.
local STEP = 250
local queue = input.queue
local list, order, entries = $RQ_QUEUE .. queue, $ORDER .. queue, $ENTRIES .. queue
local effort, bytes, rows = STEP, 8 * 1024 * 1024, {}
local length = redis.pcall('LLEN', list)
if type(length) ~= 'number' then return { 0, 0, {} } end

local function indexed_at(rank)
  return call('ZRANGE', order, rank, rank)[1]
end

local function drop(id, cost)
  forget(queue, id)
  effort = effort - cost
end

local function trim_edge(rank)
  while effort > 0 do
    local id = indexed_at(rank)
    if not id then return end
    local job = job_fields(id, 'status', 'enqueued_at')
    if job[1] == 'queued' and (job[2] or '') == select(2, read_entry(queue, id)) then return id end
    drop(id, 2)
  end
end

local function first_difference(offset, size)
  local low, high = 0, size - 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if call('LINDEX', list, offset + middle) == indexed_at(middle) then low = middle + 1 else high = middle end
  end
  return indexed_at(low)
end

-- An id that was removed and pushed again by hand can hide another from the checks at the edges.
local function audit(offset, size)
  local from = input.audit * 200 % size
  local listed = call('LRANGE', list, offset + from, offset + from + 199)
  input.audit = nil
  for i, id in ipairs(call('ZRANGE', order, from, from + 199)) do
    if listed[i] ~= id then return id end
  end
end

-- Drops what has left the list. Returns where the rest lies in it, unless the effort is spent.
local function align()
  while effort > 0 do
    local first = trim_edge(0)
    if not first then return effort > 0 and 0, 0 end
    local offset = call('LPOS', list, first)
    if offset then
      local last = trim_edge(-1)
      if not last then return end
      local size = call('ZCARD', order)
      local stray = call('LINDEX', list, offset + size - 1) ~= last and first_difference(offset, size)
        or input.audit and audit(offset, size)
      if not stray then return offset, size end
      drop(stray, 5 + length / 20000)
    else
      drop(first, 2 + length / 1000)
    end
  end
end

-- Indexes ids in the order given, away from the edge at `offset`, and notes the offsets of dead ones.
local function extend(ids, offset, step, dead)
  if #ids == 0 then return end
  local edge = tonumber(call('ZRANGE', order, step > 0 and -1 or 0, step > 0 and -1 or 0, 'WITHSCORES')[2])
  local score = step * math.max(now_us, step * (edge or 0))
  local known, scores, fields, new = call('HMGET', entries, unpack(ids)), {}, {}, {}
  local seen = {}
  for i, id in ipairs(ids) do
    if bytes <= 0 then break end
    local job = read_job(id)
    if job[3] and (not job[1] or job[1] == 'created') then
      -- Saved and pushed by hand, which a stock worker would run.
      call('HSET', $RQ_JOB .. id, 'status', 'queued')
      job[1] = 'queued'
    end
    if job[1] ~= 'queued' or known[i] or seen[id] then
      dead[#dead + 1] = offset + step * (i - 1)
      if job[1] == 'queued' and known[i] then unsort(queue, id, job[2] or '') end
    else
      local n = #new + 1
      score, seen[id], new[n] = score + step, true, id
      scores[2 * n - 1], scores[2 * n] = digits(score), id
      fields[2 * n - 1], fields[2 * n] = id, pack('', job[2] or '')
      bytes = bytes - append_facts(rows, id, job)
    end
  end
  if #new == 0 then return end
  call('ZADD', order, unpack(scores))
  call('HSET', entries, unpack(fields))
  call('SADD', $UNSORTED .. queue, unpack(new))
end

local function index_new(offset, size)
  local front, dead = {}, {}
  if offset > 0 then
    local ids = call('LRANGE', list, math.max(0, offset - STEP), offset - 1)
    for i = #ids, 1, -1 do front[#front + 1] = ids[i] end
    extend(front, offset - 1, -1, dead)
  end
  local after = offset + size
  if after < length then extend(call('LRANGE', list, after, after + STEP - 1), after, 1, dead) end
  remove_at(list, dead)
  local indexed = call('ZCARD', order)
  if indexed == 0 then
    call('SREM', $INDEXED, queue)
  elseif size == 0 then
    call('SADD', $INDEXED, queue)
  end
  return #dead > 0 or indexed < length
end

local function reread_unsorted()
  for _, id in ipairs(call('SRANDMEMBER', $UNSORTED .. queue, STEP)) do
    if bytes <= 0 then break end
    local job = read_job(id)
    call('HSET', entries, id, pack('', job[2] or ''))
    bytes = bytes - append_facts(rows, id, job)
  end
  return #rows > 0
end

local offset, size = align()
local more = not offset or reread_unsorted() or index_new(offset, size)
finish()
return { more and 1 or 0, length, rows }
