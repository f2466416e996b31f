#!/bin/bash
# Harbor runs this. The deadline is below its 600 s, after which it would discard the reward.
exec pytest-rewardkit /tests --workspace /app --output /logs/verifier/reward.json --deadline 570
