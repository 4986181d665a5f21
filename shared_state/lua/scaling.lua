-- Replaces a pool's scaling note, the first raw argument, by the second. Returns 1, also for a repeat, or 0.
local stored = call('GET', input.key) or ''
if stored ~= ARGV[2] and stored ~= ARGV[3] then return 0 end

call('SET', input.key, ARGV[3], 'PX', digits(input.keep))
return 1
