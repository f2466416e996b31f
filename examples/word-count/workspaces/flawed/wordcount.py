import sys
from collections import Counter


def count(text):
    return dict(Counter(text.lower().split()))


if __name__ == "__main__":
    print(*Counter(count(sys.stdin.read())).most_common(1)[0])
