"""What lives in Redis: records, keys, the configuration, the RQ adapter and the Lua transitions."""
