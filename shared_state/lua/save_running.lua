-- Writes what a running job saves about itself, unless it has been deleted meanwhile.
-- Input: the job's id. Its fields and their values follow as raw arguments.
local key = $RQ_JOB .. input
if call('EXISTS', key) == 1 then call('HSET', key, unpack(ARGV, 2)) end
