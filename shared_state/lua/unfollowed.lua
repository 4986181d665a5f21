-- Returns those of the queues in `input` whose index differs from RQ's list in its length or at an end.
local differing = {}
for _, queue in ipairs(input) do
  local list, order = $RQ_QUEUE .. queue, $ORDER .. queue
  local length = redis.pcall('LLEN', list)
  local function differs_at(index)
    return call('LINDEX', list, index) ~= call('ZRANGE', order, index, index)[1]
  end
  if type(length) == 'number' and (length ~= call('ZCARD', order)
    or length > 0 and (differs_at(0) or differs_at(-1) or call('EXISTS', $UNSORTED .. queue) == 1)) then
    differing[#differing + 1] = queue
  end
end
return differing
