#!/bin/bash
cat > /app/report.json <<'JSON'
{
  "service": "checkout",
  "cause": "bad-config",
  "started": "10:04:05",
  "ended": "10:20:15",
  "evidence": ["e2", "e3", "e4", "e6", "e7"],
  "summary": "Deploy 4.12 cut checkout's database pool from 50 to 5. The pool ran out, and 38% of checkout requests failed until the rollback 16 minutes later. To prevent a repeat, fail any deploy that shrinks the pool below its recent peak use."
}
JSON
