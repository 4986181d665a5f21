-- The fleet's latest failures, which `status` and the dashboard list.
local KEPT_FAILURES = 100

local function note_failure(id, reason, message)
  call('LPUSH', $FAILURES, pack({ job = id, reason = reason, message = message, at = now }))
  call('LTRIM', $FAILURES, 0, KEPT_FAILURES - 1)
end
