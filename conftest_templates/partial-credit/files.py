import rewardkit as rk

# Each call is one criterion.
rk.file_exists("capitals.json")
rk.file_contains_regex("NOTES.md", r"(?i)source")
