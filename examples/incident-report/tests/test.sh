#!/bin/bash
pytest --reward-out=/logs/verifier/reward.json --reward-deadline=570 /tests
