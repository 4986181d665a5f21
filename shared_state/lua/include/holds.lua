-- A hold lives in the state of each worker that it holds; HOLDS finds those from the job.
--@include workers

local function held_workers(job)
  local names = call('HGET', $HOLDS, job)
  return names and unpacked(names)
end

local function end_hold(job, outcome)
  local names = held_workers(job)
  if not names then return end
  for _, name in ipairs(names) do
    local worker = load_worker(name)
    worker.hold = nil
    save_worker(worker)
    call('SREM', $HELD, name)
  end
  call('HDEL', $HOLDS, job)
  if call('GET', $BEYOND_CAP) == job then call('DEL', $BEYOND_CAP) end
  count('holds:' .. outcome)
  if outcome ~= 'placed' then tell(job, 'its hold on ' .. names[1] .. ' ended: ' .. outcome) end
  wake($WAKE_ALL)
end

local function release_worker(worker)
  if worker.hold then end_hold(worker.hold.job, 'released') end
end

local function mark_offered(job, offered)
  for _, name in ipairs(held_workers(job) or {}) do
    local worker = load_worker(name)
    worker.hold.offered = offered
    save_worker(worker)
  end
end

-- For jobs that have stopped waiting. Most never had a hold, so look before each lookup.
local function clear_holds(jobs, outcome)
  if call('EXISTS', $HOLDS, $COOLDOWNS) == 0 then return end
  for _, job in ipairs(jobs) do end_hold(job, outcome) end
  if call('HDEL', $COOLDOWNS, unpack(jobs)) > 0 then touch('cooldowns') end
end
