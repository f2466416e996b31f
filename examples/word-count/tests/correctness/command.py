import rewardkit as rk

rk.command_output_matches(
    "echo 'The cat, the hat' | python3 wordcount.py", "the 2", name="commonest"
)
