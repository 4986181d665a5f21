-- For a worker whose lease has run out: returns its offers and its hold, and releases `input.settled`, the
-- attempts that can no longer write an outcome. With nothing left it is removed.
-- Returns nothing if it is back or gone; else for how long it could have renewed, and its state.
--@include ledger
--@include fence
--@include heartbeat
local worker = load_worker(input.worker)
if not worker or has_lease(worker) then return end

if not worker.lost then
  mark_lost(worker)
  count('lost-leases')
end
for _, attempt in ipairs(input.settled) do
  local reservation = find_attempt(worker, attempt[1], attempt[2])
  if reservation and not may_settle(attempt[1], attempt[2]) then release(worker, reservation, { attempt[1] }) end
end
if #worker.ledger == 0 then
  if not worker.former_name then unregister(worker.name, worker.queues) end
  delete_worker(worker)
end
finish()
local calm_since = tonumber(call('HGET', $PULSE, 'calm_since')) or now
return { now - math.max(worker.renewed, calm_since), pack(worker) }
