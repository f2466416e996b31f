import os

import rewardkit as rk

URL = f"http://127.0.0.1:{os.environ['PORT']}"

rk.http_response_contains(f"{URL}/health", "ok", name="is_healthy", weight=3)
rk.http_status_equals(f"{URL}/no-such-page", 404, name="refuses_unknown_pages")
