"""The `rewardkit` import name, and `python -m rewardkit`."""

if __name__ == "__main__":
    import pytest_rewardkit.__main__  # noqa: F401
else:
    from pytest_rewardkit import aliases

    aliases.install()
