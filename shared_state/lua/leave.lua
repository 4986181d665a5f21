-- A worker leaves, with no process left. Attempts that it could not settle are reaped at once.
--@include ledger
--@include heartbeat
local worker = load_worker(input.name)
if not worker or worker.session ~= input.session then return end

mark_lost(worker)
call('HSET', $RQ_WORKER .. worker.name, 'death', input.date)
unregister(worker.name, worker.queues)
if #worker.ledger == 0 then
  delete_worker(worker)
else
  worker.left, worker.lease_end = true, 0
  call('ZADD', $WORKERS, 0, worker.name)
end
finish()
