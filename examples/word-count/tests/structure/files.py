import rewardkit as rk

rk.file_exists("wordcount.py")
rk.json_key_equals("counts.json", "the", 2)
