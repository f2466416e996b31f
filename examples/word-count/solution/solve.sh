#!/bin/bash
set -euo pipefail
cd /app
cat > wordcount.py <<'PYTHON'
import re
import sys
from collections import Counter


def count(text):
    return dict(Counter(re.findall(r"[\w']+", text.lower())))


if __name__ == "__main__":
    print(*Counter(count(sys.stdin.read())).most_common(1)[0])
PYTHON
python3 -B -c 'import json, wordcount; print(json.dumps(wordcount.count("the cat and the hat")))' > counts.json
