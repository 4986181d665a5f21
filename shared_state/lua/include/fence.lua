-- Only the current attempt, on a job that is still started, may write an outcome.
local function may_settle(id, token)
  local job = job_fields(id, 'status', $JOB_TOKEN)
  return job[1] == 'started' and job[2] == token
end
