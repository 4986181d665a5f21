-- Stops or resumes offers to a worker. With `only_idle`, one that is busy or held is left alone.
-- Returns 1 if that was done.
--@include holds
local worker = load_worker(input.name)
if not worker or input.only_idle and (#worker.ledger > 0 or worker.hold) then return 0 end

worker.drained = input.draining or nil
if worker.drained then release_worker(worker) end
save_worker(worker)
wake($BELL .. worker.session)
wake($WAKE_ALL)
finish()
return 1
