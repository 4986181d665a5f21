-- Returns those of the commands in `input` that the caller's ACL refuses on our keys and channels.
local refused = {}
for _, command in ipairs(input) do
  local allowed = false
  -- The check insists on a valid number of arguments.
  for arity = 0, 5 do
    local words = { command == 'PUBSUB' and 'NUMSUB' or $FORMAT, $FORMAT, $FORMAT, $FORMAT, $FORMAT }
    local valid, answer = pcall(redis.acl_check_cmd, command, unpack(words, 1, arity))
    if valid and (arity > 0 or command == 'TIME') then allowed = allowed or answer end
  end
  if not allowed then refused[#refused + 1] = command end
end
return refused
