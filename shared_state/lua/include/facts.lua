-- What a replica needs to tell a job's class, without moving large arguments across the network.
local function read_job(id)
  return job_fields(id, 'status', 'enqueued_at', 'data', 'meta', 'timeout', $JOB_FUNCTION,
    $JOB_IMAGE, $JOB_REQUEST, $JOB_MUTEX, $JOB_TIER, $JOB_GANG, $JOB_GROWN)
end

-- Appends the job's five values, and returns how many bytes reading it has cost.
local function append_facts(rows, id, job)
  local data, meta, n = job[3] or '', job[4] or '', #rows
  local cost = #data + #meta
  if meta:find('makeroom', 1, true) then
    -- A replica reads this in Python, which is slower by far than copying it.
    meta, cost = meta:sub(1, $MAX_META_BYTES + 1), cost + 16 * #meta
  else
    meta = ''
  end
  rows[n + 1], rows[n + 2], rows[n + 3], rows[n + 4] = id, job[2] or '', data:sub(1, 1500), meta
  rows[n + 5] = pack({ job[5], job[6], job[7], job[8], job[9], job[10], job[11], job[12] })
  return cost
end
