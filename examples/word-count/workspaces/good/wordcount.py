import re
import sys
from collections import Counter


def count(text):
    return dict(Counter(re.findall(r"[\w']+", text.lower())))


if __name__ == "__main__":
    print(*Counter(count(sys.stdin.read())).most_common(1)[0])
