#!/bin/bash
pytest --reward-out=/logs/verifier/reward.json --reward-timeout=30 --reward-deadline=110 /tests
