# The image of a Kubernetes pilot. Add what your jobs need.
FROM python:3.11-slim
COPY pyproject.toml README.md constraints.txt /source/
COPY src /source/src
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[gpu]" \
    && rm -r /source \
    && useradd --uid 1000 --create-home pilot
USER 1000
CMD ["qd", "--help"]
