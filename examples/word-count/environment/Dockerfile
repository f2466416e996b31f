FROM python:3.13-slim
# Build the wheel into this folder first: pip wheel --no-deps -w environment PATH_TO_THE_CHECKOUT
COPY pytest_rewardkit-*.whl /tmp/
RUN pip install --no-cache-dir /tmp/pytest_rewardkit-*.whl
WORKDIR /app
