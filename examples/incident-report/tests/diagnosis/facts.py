import rewardkit as rk

rk.json_key_equals("report.json", "service", "checkout", name="service")
rk.json_key_equals("report.json", "cause", "bad-config", name="cause", weight=2)
rk.json_key_equals("report.json", "started", "10:04:05", name="started")
rk.json_key_equals("report.json", "ended", "10:20:15", name="ended")
