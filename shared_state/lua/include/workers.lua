-- A worker's state is one packed value, read once and written back by `finish`.
-- Its `ledger` lists reservations: jobs of one class that were offered together.
--@include changes
local loaded, unsaved = {}, {}

local function load_worker(name)
  if loaded[name] == nil then
    local state = call('HGET', $WORKER .. name, 'state')
    loaded[name] = state and unpacked(state)
  end
  return loaded[name]
end

local function save_quietly(worker)
  loaded[worker.name], unsaved[worker.name] = worker, worker
end

local function save_worker(worker)
  save_quietly(worker)
  touch('w' .. worker.name)
end

local function leave_place(worker)
  if worker.place and call('HGET', $PLACES, worker.place) == worker.name then
    call('HDEL', $PLACES, worker.place)
  end
  worker.place = nil
end

local function delete_worker(worker)
  loaded[worker.name], unsaved[worker.name] = false, nil
  call('DEL', $WORKER .. worker.name)
  call('ZREM', $WORKERS, worker.name)
  leave_place(worker)
  touch_gone('w' .. worker.name)
  wake($WAKE_ALL)
end

local function has_lease(worker)
  return worker.lease_end > now
end

local function takes_work(worker)
  return worker and has_lease(worker) and not (worker.lost or worker.drained or worker.stopping)
end

local function is_running_jobs(worker)
  for _, reservation in ipairs(worker.ledger) do
    if reservation.token then return true end
  end
  return false
end

local function finish()
  for name, worker in pairs(unsaved) do call('HSET', $WORKER .. name, 'state', pack(worker)) end
  publish_changes()
end
